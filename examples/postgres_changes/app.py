"""Prices orders from a PostgreSQL table, which it follows instead of querying."""

import os
from decimal import Decimal
from typing import Any

import gazette
from gazette.connectors import PostgresSource


class Product(gazette.Message):
    sku: str
    name: str
    price: Decimal
    _deleted: bool = False


class Order(gazette.Message):
    sku: str
    quantity: int


class Invoice(gazette.Message):
    item: str
    total: Decimal


products = gazette.Topic("shop/products", Product, key="sku")
orders = gazette.Topic("shop/orders", Order)
invoices = gazette.Topic("shop/invoices", Invoice)

products_in = PostgresSource(
    "products-in", into=products, dsn=os.environ["DATABASE_URL"], table="products"
)


class Billing(gazette.Application[Order, Any]):
    name = "billing"
    sources = (orders,)
    outputs = (invoices,)
    dead_letters = True
    catalog = gazette.Lookup("catalog", products, deleted="_deleted")

    def consume(self, txn: gazette.Transaction[Any], order: Order) -> None:
        if (product := self.catalog.get(txn, order.sku)) is None:
            raise LookupError(f"there is no product {order.sku!r}")
        txn.publish(invoices, Invoice(product.name, product.price * order.quantity))

    @gazette.query
    def price(self, store: Any, sku: str) -> Decimal | None:
        product = self.catalog.get(store, sku)
        return product.price if product else None
