"""Runs the keyed count with a 50 ms call for each message, and then with no call at all."""

import random
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import harness, report
from bench.async_calls.peers import Peers
from bench.keyed_count import job as jobs
from bench.keyed_count import workload
from bench.keyed_count.gazette_app import CALL_SECONDS, CallingCount
from bench.keyed_count.on_brokers import ours
from bench.report import OURS, at_least, ratio

_KEYS = 10_000
_MESSAGES = 40_000
_PEERS_MESSAGES = 50  # They make one call at a time.

ASYNC = f"{OURS}, async"


def main(repeats: int) -> None:
    _with_calls(repeats)
    _without_calls(repeats)


def _with_calls(repeats: int) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="gazette-bench-") as one,
        tempfile.TemporaryDirectory(prefix="gazette-bench-") as other,
    ):
        job = jobs.prepare(Path(one), evenly_spread(_MESSAGES))
        with Peers(jobs.prepare(Path(other), evenly_spread(_PEERS_MESSAGES))) as peers:
            systems: dict[str, Callable[[], float]] = {
                OURS: partial(ours, job, "CallingCount"),
                "Quix Streams": peers.quix,
                "Faust": peers.faust,
            }
            runs = report.in_turn(repeats, systems)
    report.record(
        "Keyed count, with a 50 ms call for each message",
        "messages/s",
        runs,
        at_least(0.8 * CallingCount.concurrency / CALL_SECONDS),
        ratio(of="Quix Streams"),
        ratio(of="Faust"),
        note=f"{job.messages:,} messages on {len(job.expected):,} keys; peers get the first few",
    )


def _without_calls(repeats: int) -> None:
    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as folder:
        job = jobs.prepare(Path(folder))
        systems = {ASYNC: partial(ours, job, "AsyncCount"), OURS: partial(ours, job, "KeyedCount")}
        runs = report.in_turn(repeats, systems)
    report.record(
        "Keyed count, in an async handler that never awaits",
        "messages/s",
        runs,
        at_least(0.25, system=ASYNC, of=OURS),
        note=f"{job.messages:,} messages on {len(job.expected):,} keys",
    )


def evenly_spread(messages: int) -> list[workload.Event]:
    """A key's calls run in turn, so with skewed keys the hottest alone would set the time."""
    ranks = random.Random(1).choices(range(_KEYS), k=harness.scaled(messages))
    return [workload.Event(f"user-{rank:06}", 1, f"/catalog/item/{rank:06}") for rank in ranks]
