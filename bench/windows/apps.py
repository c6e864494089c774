"""Counts each auction's bids in windows, and gathers many values in one."""

from typing import Any

import gazette
from bench.nexmark.events import Bid, Event
from bench.nexmark.measured import EVENT_TIME, HOP, WINDOW, Counted, Measured, Txn

counts = gazette.Topic("counts", Counted)


def report(txn: Txn, window: gazette.Window[int]) -> None:
    txn.publish(counts, Counted.of(window))


def report_sum(txn: Txn, window: gazette.Window[list[int]]) -> None:
    txn.publish(counts, Counted(window.key, sum(window.value), 0, 0))


def append(prices: list[int], bid: Bid) -> list[int]:
    prices.append(bid.price)
    return prices


def by_auction(on_close: Any = report, **settings: Any) -> gazette.Windows[Any]:
    return gazette.Windows("bids", key="auction", on_close=on_close, **settings, **EVENT_TIME)


class Tumbling(Measured):
    name, outputs = "tumbling", (counts,)
    windows = by_auction(size=WINDOW, aggregate=gazette.Count())

    def consume(self, txn: Txn, event: Event) -> None:
        if type(event) is Bid:
            self.windows.add(txn, event)


class Hopping(Tumbling):
    name = "hopping"
    windows = by_auction(size=WINDOW, step=HOP, aggregate=gazette.Count())


class Sessions(Tumbling):
    name = "sessions"
    windows = by_auction(gap=WINDOW, aggregate=gazette.Count())


class Folding(Tumbling):
    name = "folding"
    windows = by_auction(size=WINDOW, value=int, fold=lambda count, bid: count + 1)


class Ignoring(Measured):
    """The limit for any application that takes a call for each message."""

    name, outputs = "ignoring", (counts,)

    def consume(self, txn: Txn, event: Event) -> None:
        pass


class Collecting(Tumbling):
    name = "collecting"
    windows = by_auction(report_sum, size=WINDOW, aggregate=gazette.Collect("price"))


class Appending(Tumbling):
    name = "appending"
    windows = by_auction(report_sum, size=WINDOW, value=list[int], fold=append)
