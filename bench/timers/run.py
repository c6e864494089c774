"""Memory and time per transaction, with few timers pending and with a million.

One process fills a store. A fresh one opens it and runs transactions through the real processor,
each of which sets one timer and fires another. There is no broker and no recovery log.
"""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil

import gazette
from bench import harness, report
from gazette.consumer.txn.processor import Processor
from gazette.store import RocksDBStore, SQLiteStore
from gazette.testing.journals import wire_in_memory

T = TypeVar("T")

STORES = {"RocksDB": RocksDBStore, "SQLite": SQLiteStore}
PENDING = (1_000, 1_000_000)
TRANSACTIONS = 2_000
START = 1_900_000_000
JOURNAL = "orders/part-000"


class Order(gazette.Message):
    first: int
    count: int
    seconds: int


class Alarms(gazette.Application[Order, Any]):
    name = "alarms"
    sources = (gazette.Topic("orders", Order),)

    def __init__(self, store: str) -> None:
        self.store_class = STORES[store]
        self.fired = 0

    def open_store(self, shard: gazette.Shard) -> Any:
        return self.store_class(shard)

    def consume(self, txn: gazette.Transaction[Any], order: Order) -> None:
        at = txn.now + timedelta(seconds=order.seconds)
        for number in range(order.first, order.first + order.count):
            txn.set_timer(f"order-{number}", at + timedelta(microseconds=number % 1000))

    def on_timer(self, txn: gazette.Transaction[Any], key: str) -> None:
        self.fired += 1


class Driver:
    def __init__(self, store: str, directory: str) -> None:
        self.application = Alarms(store)
        self.now = START
        shard = gazette.Shard("alarms-000", "alarms-000", (JOURNAL,), Path(directory), None)
        wiring = wire_in_memory(Alarms, lambda: self.application)
        self.processor = Processor(wiring, shard, lambda _: None, {}, clock=lambda: self.now)

    def transact(self, order: Order) -> None:
        processor, line = self.processor, Alarms.sources[0].framing.encode(order)
        processor.give(JOURNAL, processor.sequencer.read_offset(JOURNAL), line)
        while not processor.starved:
            processor.consume()
        processor.store.commit(processor.prepare())


def fill(store: str, directory: str, pending: int) -> None:
    driver = Driver(store, directory)
    for first in range(0, pending, 20_000):
        driver.transact(Order(first, min(20_000, pending - first), 10**6))
    driver.processor.store.close()


def measure(store: str, directory: str, pending: int) -> tuple[float, float]:
    """Microseconds of CPU for the median transaction, and the process's MiB afterwards."""
    driver, times = Driver(store, directory), []
    for number in range(TRANSACTIONS + 1):
        started = time.thread_time()
        driver.transact(Order(pending + number, int(number < TRANSACTIONS), 1))
        times.append(time.thread_time() - started)
        driver.now += 2
    resident = psutil.Process().memory_info().rss
    left = len(driver.processor.store.table("timers").scan(b"t", b"u"))
    driver.processor.store.close()
    if (driver.application.fired, left) != (TRANSACTIONS, pending):
        raise harness.WrongResult(
            f"{driver.application.fired} timers fired, and {left} are pending"
        )
    return statistics.median(times) * 1e6, resident / (1 << 20)


def in_fresh_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(repeats: int) -> None:
    for store in STORES:
        with tempfile.TemporaryDirectory(prefix="gazette-bench-") as folder:
            systems = {}
            for pending in map(harness.scaled, PENDING):
                place = store, tempfile.mkdtemp(dir=folder), pending
                in_fresh_process(fill, *place)
                systems[f"{pending:,} pending"] = partial(in_fresh_process, measure, *place)
            runs, (few, many) = report.in_turn(repeats, systems), systems
        growth = report.ratio(system=many, of=few)
        work = f"A transaction with timers, {store}"
        report.record(work, "µs of CPU", runs, growth, pick=lambda run: run[0])
        report.record(f"Memory with timers, {store}", "MiB", runs, growth, pick=lambda run: run[1])
