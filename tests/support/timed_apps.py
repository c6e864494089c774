"""An application of timers, for the harness and for `gazette run`."""

from datetime import datetime, timedelta

import gazette
from gazette.store import RocksDBStore


class Order(gazette.Message):
    key: str
    seconds: float | None
    """From now. None cancels."""


class Fired(gazette.Message):
    key: str
    at: datetime


def alarms(name, store_class=RocksDBStore):
    class Alarms(gazette.Application):
        orders = gazette.Topic(f"{name}-orders", Order, key="key")
        fired = gazette.Topic(f"{name}-fired", Fired)
        sources = (orders,)
        outputs = (fired,)

        def open_store(self, shard):
            return store_class(shard)

        def consume(self, txn, order):
            if order.seconds is None:
                txn.cancel_timer(order.key)
            else:
                txn.set_timer(order.key, txn.now + timedelta(seconds=order.seconds))

        def on_timer(self, txn, key):
            txn.publish(self.fired, Fired(key, txn.now))

        @gazette.query
        def alive(self, store) -> bool:
            return True

    Alarms.name = name
    return Alarms


FailOver = alarms("alarms-fail-over")
