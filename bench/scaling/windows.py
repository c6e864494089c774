"""Ten times the open windows, and ten times the values in one window."""

from functools import partial

import numpy as np

from bench import harness, report
from bench.nexmark import generator
from bench.nexmark.events import SIZE, Bid, Event
from bench.nexmark.measured import Measured
from bench.nexmark.on_gazette import Broker
from bench.scaling.growth import Outcome, record_growth
from bench.windows import apps
from gazette.layers.cells import CACHE_BYTES
from gazette.store import Tuning
from gazette.store.rocksdb.tuning import SHARED_BLOCK_CACHE_BYTES

_BIDS_FOR_EACH_KEY = 2


def measure(repeats: int) -> None:
    # A layer's cache holds about 200,000 of these windows.
    keys, values = harness.scaled(50_000), harness.scaled(100_000)
    _compare(repeats, "open windows", keys, apps.Tumbling, apps.Sessions, apps.Folding)
    _compare(repeats, "values in a window", values, apps.Collecting, apps.Appending)


def _compare(repeats: int, what: str, tenth: int, *applications: type[Measured]) -> None:
    make = _on_many_keys if what == "open windows" else _on_one_key
    (few, few_totals), (many, many_totals) = make(tenth), make(10 * tenth)
    caches = Tuning().cache_bytes + SHARED_BLOCK_CACHE_BYTES + CACHE_BYTES
    with Broker(few) as small, Broker(many) as large:
        for application in applications:
            sizes = {
                "tenth": partial(_run, small, application, few_totals),
                "whole": partial(_run, large, application, many_totals),
            }
            runs = report.in_turn(repeats, sizes)
            work = f"{10 * tenth:,} {what}, {application.name}"
            record_growth(work, runs["tenth"], runs["whole"], caches)


def _on_many_keys(keys: int) -> tuple[list[Event], dict[int, int]]:
    """Every key comes up once in each round, in a scrambled order, which defeats any cache."""
    auctions = (np.random.default_rng(1).permutation(keys) + 1).tolist()
    return _one_window(auctions * _BIDS_FOR_EACH_KEY), dict.fromkeys(auctions, _BIDS_FOR_EACH_KEY)


def _on_one_key(values: int) -> tuple[list[Event], dict[int, int]]:
    return _one_window([1] * values), {1: values}


def _one_window(auctions: list[int]) -> list[Event]:
    """Bids of price 1, so that a count and a sum of prices agree."""
    bids = [
        Bid(generator.START + number * SIZE // len(auctions), auction, 1, 1, "")
        for number, auction in enumerate(auctions)
    ]
    return [*bids, *generator.closing(generator.START + SIZE)]


def _run(broker: Broker, application: type[Measured], expected: dict[int, int]) -> Outcome:
    outcome, records = broker.run(application)
    if len(records) != len(expected) or {r["key"]: r["bids"] for r in records} != expected:
        raise harness.WrongResult(f"{application.name} got the totals of its windows wrong")
    return outcome
