"""Adds up the sales in the files that are dropped into a folder."""

import os
from datetime import timedelta
from decimal import Decimal

import gazette
from gazette.connectors import FileSource
from gazette.store import JSONFileStore


class Sale(gazette.Message):
    shop: str
    item: str
    amount: Decimal


sales = gazette.Topic("sales", Sale, partitions=2, key="shop")

sales_in = FileSource(
    "sales-in", into=sales, path=os.environ.get("INBOX", "inbox"), settle=timedelta(seconds=1)
)


class Takings(gazette.Application[Sale, JSONFileStore]):
    name = "takings"
    sources = (sales,)
    totals = gazette.State("totals", Decimal)

    def consume(self, txn: gazette.Transaction[JSONFileStore], sale: Sale) -> None:
        self.totals.set(txn, sale.shop, (self.totals.get(txn, sale.shop) or 0) + sale.amount)

    @gazette.query(key="shop")
    def total(self, store: JSONFileStore, shop: str) -> Decimal:
        return self.totals.get(store, shop) or Decimal()
