"""Scores each payment, raises an alert when a card's risk adds up, and totals by merchant."""

import os
from datetime import datetime, timedelta
from typing import Any

import aiohttp

import gazette
from gazette.connectors import KafkaSource, PostgresSource
from gazette.store import RocksDBStore

KAFKA = os.environ.get("KAFKA", "localhost:9092")
DATABASE_URL = os.environ.get("DATABASE_URL", "postgresql://localhost/fraud")
SCORING_URL = os.environ.get("SCORING_URL", "http://localhost:9000")

Transaction = gazette.Transaction[RocksDBStore]


class Payment(gazette.Message):
    card: str
    merchant: int
    cents: int
    at: datetime


class Merchant(gazette.Message):
    id: int
    category: str
    _deleted: bool = False


class Scored(Payment):
    risk: int


class Alert(gazette.Message):
    card: str
    at: datetime
    payments: int
    risk: int


class Total(gazette.Message):
    payments: int = 0
    cents: int = 0
    risk: int = 0


payments = gazette.Topic("payments", Payment, partitions=2, key="card")
merchants = gazette.Topic("merchants", Merchant, key="id")
scored = gazette.Topic("scored", Scored, key="merchant")
alerts = gazette.Topic("alerts", Alert, key="card")

payments_in = KafkaSource("payments-in", into=payments, brokers=KAFKA, topic="payments")
merchants_in = PostgresSource("merchants-in", into=merchants, dsn=DATABASE_URL, table="merchants")


def alert_if_risky(txn: Transaction, window: gazette.Window[Any]) -> None:
    if window.value["risk"] >= 200:
        txn.publish(alerts, Alert(window.key, window.end, **window.value))


class Screen(gazette.Application[Payment, RocksDBStore]):
    name = "screen"
    sources = (payments,)
    outputs = (scored, alerts)
    concurrency = 32

    http = gazette.Shared(lambda: aiohttp.ClientSession(SCORING_URL, raise_for_status=True))
    directory = gazette.Lookup("directory", merchants, deleted="_deleted")
    recent = gazette.Windows(
        "recent",
        size=timedelta(minutes=10),
        sliding=True,
        time="at",
        grace=timedelta(hours=1),
        idle=None,
        aggregate={"payments": gazette.Count(), "risk": gazette.Sum("risk")},
        on_update=alert_if_risky,
    )

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    async def consume(self, txn: Transaction, payment: Payment) -> None:
        if (merchant := self.directory.get(txn, payment.merchant)) is None:
            # Kafka can be ahead of PostgreSQL. The shard catches up, and tries again.
            raise gazette.Unavailable(f"merchant {payment.merchant} has not arrived yet")
        question = {"category": merchant.category, "cents": payment.cents}
        async with self.http.post("/score", json=question) as answer:
            risk = await answer.json()
        result = Scored(payment.card, payment.merchant, payment.cents, payment.at, risk)
        txn.publish(scored, result)
        self.recent.add(txn, result)

    @gazette.query
    def merchant(self, store: RocksDBStore, id: int) -> Merchant | None:
        return self.directory.get(store, id)


class Totals(gazette.Application[Scored, RocksDBStore]):
    name = "totals"
    sources = (scored,)

    totals = gazette.State("totals", Total)

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    def consume(self, txn: Transaction, payment: Scored) -> None:
        total = self.totals.get(txn, payment.merchant, Total())
        total.payments += 1
        total.cents += payment.cents
        total.risk += payment.risk
        self.totals.set(txn, payment.merchant, total)

    def owner_key(self, key: str) -> str:
        return key  # The state has the topic's key, so a split can divide it.

    @gazette.query(key="merchant")
    def total(self, store: RocksDBStore, merchant: int) -> Total:
        return self.totals.get(store, merchant, Total())

    @gazette.query
    def counted(self, store: RocksDBStore) -> int:
        return sum(total.payments for _, total in self.totals.items(store))
