"""The topic that the measured applications read, and what the runner needs to time them."""

import time
from datetime import datetime, timedelta
from typing import Any

import gazette
from bench.nexmark.events import GRACE, SIZE, STEP, Event
from gazette.store import RocksDBStore

Txn = gazette.Transaction[RocksDBStore]

events: gazette.Topic[Event] = gazette.Topic("nexmark", Event)  # type: ignore[arg-type]

WINDOW, HOP = timedelta(milliseconds=SIZE), timedelta(milliseconds=STEP)
EVENT_TIME: dict[str, Any] = {
    "time": lambda event: event.millis / 1000,
    "grace": timedelta(milliseconds=GRACE),
    "idle": None,
}


class Counted(gazette.Message):
    key: int
    bids: int
    start_ms: int
    end_ms: int

    @classmethod
    def of(cls, window: gazette.Window[int]) -> "Counted":
        return cls(window.key, window.value, millis(window.start), millis(window.end))


class Measured(gazette.Application[Event, RocksDBStore]):
    sources = (events,)

    def __init__(self) -> None:
        self.began_at = time.time()
        self.transactions = 0

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    def begin(self, txn: Txn) -> None:
        self.transactions += 1

    @gazette.query()
    def progress(self, store: RocksDBStore) -> tuple[float, int]:
        """The Unix time just before the store was opened, and the transactions since."""
        return self.began_at, self.transactions


def millis(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
