"""What the second release's dev folder holds beside the counters. It must not change either."""

from datetime import timedelta

import gazette
from gazette.connectors import FileSource
from gazette.store import RocksDBStore
from tests.releases.apps import Note, gazctl

BUYERS = [f"user-{n}" for n in range(6)]
PRICES = "item,cents\ntea,3\nodd,5\n"
NAMES = "id,user\n0,ann\n1,bob\n"


class Order(gazette.Message):
    user: str
    item: str
    at: int


class Price(gazette.Message):
    item: str
    cents: int


class Account(gazette.Message):
    cents: int = 0


orders = gazette.Topic("orders", Order, key="user", content_type="application/x-avro-fixed")
prices = gazette.Topic("prices", Price, key="item")
notes = gazette.Topic("shop-notes", Note, key="user")
names = gazette.Topic("names", dict, key="user")


class Shop(gazette.Application):
    """Has one of each layer, and sets aside the orders that it cannot price or fold."""

    name = "shop"
    sources = (orders,)
    outputs = (notes,)
    dead_letters = True
    unfoldable = ""

    price_list = gazette.Lookup("prices", prices)
    accounts = gazette.State("accounts", Account, migrations=[lambda old: {"cents": -1}])
    visits = gazette.Expiry(
        "visits",
        after=timedelta(days=1),
        on_expire=lambda txn, user: txn.publish(notes, Note("gone", user, 0)),
    )

    def __init__(self):
        self.hours = gazette.Windows(
            "hours",
            size=timedelta(hours=1),
            time="at",
            idle=None,
            late="closed",
            value=int,
            fold=self.fold,
            on_close=lambda txn, window: txn.publish(notes, Note("hour", window.key, window.value)),
        )

    def fold(self, count, order):
        if order.item == self.unfoldable:
            raise ValueError("it cannot be folded")
        return count + 1

    def open_store(self, shard):
        return RocksDBStore(shard)

    def owner_key(self, key):
        return key

    def consume(self, txn, order):
        cents = self.price_list.get(txn, order.item).cents
        account = self.accounts.get(txn, order.user) or Account()
        self.accounts.set(txn, order.user, Account(account.cents + cents))
        self.visits.touch(txn, order.user)
        self.hours.add(txn, order)

    @gazette.query(key="user")
    def spent(self, store, user: str) -> int:
        return self.accounts.get(store, user).cents


def name_files(folder):
    return FileSource("name-files", into=names, path=folder, settle=timedelta(0))


async def load_prices(broker, folder):
    (path := folder / "prices.csv").write_text(PRICES)
    await gazctl(broker, "topics load --topic prices --key item", path)
