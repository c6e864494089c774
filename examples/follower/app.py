"""Runs on the second cluster, which needs no address of the first."""

import os

import gazette
from gazette.connectors import BucketSource


class Order(gazette.Message):
    customer: str
    cents: int


orders = gazette.Topic("orders", Order, partitions=2, key="customer")

follow_orders = BucketSource(
    "follow-orders", into=orders, path=os.environ.get("FIRST_STORE", "first/fragments")
)
