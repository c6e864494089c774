"""Reads a struct, changes it and writes it, once a message: by `State`, and on the store itself.

The real processor and RocksDB, commits included. There is no broker and no recovery log.
"""

import random
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

import gazette
from bench import harness, report
from gazette.consumer.txn.processor import Processor
from gazette.store import RocksDBStore
from gazette.testing.journals import wire_in_memory

MESSAGES = 300_000
IN_A_TRANSACTION = 50_000
KEYS = (1_000, 100_000)
JOURNAL = "payments/part-000"
STATE, STORE = "State", "get(type=) and an assignment"


class Payment(gazette.Message):
    card: str
    amount: int


class Card(msgspec.Struct):
    count: int = 0
    spent: int = 0
    score: float = 0.0


class OnTheStore(gazette.Application[Payment, RocksDBStore]):
    name = "cards"
    sources = (gazette.Topic("payments", Payment, key="card"),)

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    def consume(self, txn: gazette.Transaction[RocksDBStore], payment: Payment) -> None:
        card = txn.store.get(payment.card, type=Card) or Card()
        card.count += 1
        card.spent += payment.amount
        txn.store[payment.card] = card

    def counted(self, store: Any) -> int:
        return sum(card.count for _, card in store.scan(type=Card))


class InAState(OnTheStore):
    cards = gazette.State("cards", Card)

    def consume(self, txn: gazette.Transaction[RocksDBStore], payment: Payment) -> None:
        card = self.cards.get(txn, payment.card) or Card()
        card.count += 1
        card.spent += payment.amount
        self.cards.set(txn, payment.card, card)

    def counted(self, store: Any) -> int:
        return sum(card.count for _, card in self.cards.items(store))


def rate(application: type[OnTheStore], chunks: list[bytes]) -> float:
    """Messages for each second of the process's CPU."""
    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as folder:
        shard = gazette.Shard("cards-000", "cards-000", (JOURNAL,), Path(folder), None)
        processor = Processor(wire_in_memory(application, None), shard, lambda _: None, {})
        started = time.process_time()
        for chunk in chunks:
            processor.give(JOURNAL, processor.sequencer.read_offset(JOURNAL), chunk)
            while not processor.starved:
                processor.consume()
            processor.store.commit(processor.prepare())
        seconds = time.process_time() - started
        counted = application().counted(processor.store)
        processor.store.close()
    if counted != sum(chunk.count(b"\n") for chunk in chunks):
        raise harness.WrongResult(f"{application.__name__} counted {counted}")
    return counted / seconds


def transactions(keys: int) -> list[bytes]:
    draw, framing = random.Random(0), OnTheStore.sources[0].framing
    count, clock, chunks = harness.scaled(MESSAGES), 1 << 60, []
    for start in range(0, count, IN_A_TRANSACTION):
        numbers = range(start, min(count, start + IN_A_TRANSACTION))
        payments = [Payment(f"card-{draw.randrange(keys)}", n % 100) for n in numbers]
        chunk, clock = framing.stamp(framing.encode_all(payments), clock, 1, 0)
        chunks.append(chunk)
    return chunks


def main(repeats: int) -> None:
    for keys in KEYS:
        chunks = transactions(keys)
        systems = {STATE: partial(rate, InAState, chunks), STORE: partial(rate, OnTheStore, chunks)}
        target = report.at_least(1, of=STORE, system=STATE)
        work = f"Typed state, {keys:,} keys"
        report.record(work, "messages/s", report.in_turn(repeats, systems), target)
