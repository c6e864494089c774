"""Reads orders from Kafka, and writes each customer's running total back to it."""

import os

import gazette
from gazette.connectors import KafkaSink, KafkaSource
from gazette.store import RocksDBStore

KAFKA = os.environ.get("KAFKA", "localhost:9092")


class Order(gazette.Message):
    customer: str
    cents: int


class Total(gazette.Message):
    customer: str
    cents: int


orders = gazette.Topic("orders", Order, partitions=2, key="customer")
totals = gazette.Topic("totals", Total, partitions=2, key="customer")


class Totals(gazette.Application[Order, RocksDBStore]):
    name = "totals"
    sources = (orders,)
    outputs = (totals,)
    spent = gazette.State("spent", int)

    def consume(self, txn: gazette.Transaction[RocksDBStore], order: Order) -> None:
        cents = (self.spent.get(txn, order.customer) or 0) + order.cents
        self.spent.set(txn, order.customer, cents)
        txn.publish(totals, Total(order.customer, cents))


orders_in = KafkaSource("orders-in", into=orders, brokers=KAFKA, topic="orders")
totals_out = KafkaSink("totals-out", source=totals, brokers=KAFKA, topic="totals")
