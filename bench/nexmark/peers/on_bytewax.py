"""Bytewax, on large batches, with a snapshot to SQLite every second."""

# mypy: disable-error-code="misc, no-untyped-call, type-arg, var-annotated"

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import bytewax.operators as op
import msgspec
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow
from bytewax.operators import windowing
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.testing import run_main

from bench.nexmark.events import GRACE, SIZE, STEP, Event
from bench.nexmark.peers import rules
from bench.nexmark.peers.serving import serve

_BATCH = 50_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MS = timedelta(milliseconds=1)

_decode = msgspec.json.Decoder(Event).decode
_encode = msgspec.json.Encoder().encode

# As its manual advises for history: the wall clock moves no watermark, and wakes no window.
_CLOCK = windowing.EventClock(
    lambda event: datetime.fromtimestamp(event.millis / 1000, UTC),
    wait_for_system_duration=GRACE * _MS,
    now_getter=lambda: _EPOCH,
    to_system_utc=lambda _: None,
)
_TUMBLING = windowing.TumblingWindower(SIZE * _MS, _EPOCH)


class _Stepping(op.StatefulBatchLogic):
    def __init__(self, rule: rules.Rule, state: Any) -> None:
        self._rule, self._state = rule, state

    def on_batch(self, items: list[Any]) -> tuple[list[Any], bool]:
        step, outputs = self._rule.step, list[Any]()
        for item in items:
            state, more = step(self._state, item)
            self._state = state or self._state
            outputs += more
        return outputs[-1:] if self._rule.updates else outputs, self.RETAIN

    def snapshot(self) -> Any:
        return self._state  # A step never changes it in place.


def _keyed(lines: Any, wanted: Callable[[Any], bool], key: Callable[[Any], str]) -> Any:
    def decode(batch: list[str]) -> list[tuple[str, Event]]:
        return [(key(event), event) for event in map(_decode, batch) if wanted(event)]

    return op.flat_map_batch("decode", lines, decode)


def _stepped(keyed: Any, rule: rules.Rule) -> Any:
    return op.stateful_batch(rule.step.__name__, keyed, partial(_Stepping, rule))


def _then(rows: Any, rule: rules.Rule) -> Any:
    keyed = op.flat_map_batch("rekey", rows, lambda batch: [(rule.key(r), r) for _, r in batch])
    return _stepped(keyed, rule)


def _folded(keyed: Any, windower: Any, fold: Any, rows: Any, merge: Any = None) -> Any:
    """`rows(key, number, value)` lists the outputs of a closed window."""
    closed = windowing.fold_window(
        "fold", keyed, _CLOCK, windower, lambda: None, fold, merge, ordered=False
    )
    return op.flat_map_batch(
        "rows", closed.down, lambda batch: [(k, r) for k, w in batch for r in rows(int(k), *w)]
    )


def _span(one: tuple[int, int, int] | None, other: tuple[int, int, int]) -> tuple[int, int, int]:
    return (one[0] + other[0], min(one[1], other[1]), max(one[2], other[2])) if one else other


def _results(query: str, lines: Any) -> Any:
    if query == "q5":
        counted = _folded(
            _keyed(lines, rules.is_bid, rules.auction_of),
            windowing.SlidingWindower(SIZE * _MS, STEP * _MS, _EPOCH),
            lambda count, _: (count or 0) + 1,
            lambda auction, n, bids: [[auction, bids, n * STEP, n * STEP + SIZE]],
        )
        return _then(counted, rules.LEADER)
    if query == "q7":
        bids = _keyed(lines, rules.is_bid, lambda _: "0")
        return _folded(bids, _TUMBLING, rules.higher, lambda _, n, best: [best])
    if query == "q8":
        return _folded(
            _keyed(lines, rules.is_not_bid, rules.seller_of),
            _TUMBLING,
            rules.noted,
            lambda person, n, activity: [[person, activity[0], n * SIZE]] if all(activity) else [],
        )
    if query == "q11":
        return _folded(
            _keyed(lines, rules.is_bid, lambda bid: str(bid.bidder)),
            windowing.SessionWindower(SIZE * _MS),
            lambda span, bid: _span(span, (1, bid.millis, bid.millis)),
            lambda bidder, _, span: [[bidder, span[0], span[1], span[2] + SIZE]],
            merge=_span,
        )
    wanted, [first, *later] = rules.UNWINDOWED[query]
    rows = _stepped(_keyed(lines, wanted, first.key), first)
    return _then(rows, *later) if later else rows


def run(query: str, lines: Path, folder: Path) -> float:
    flow = Dataflow(query)
    rows = _results(query, op.input("in", flow, FileSource(lines, batch_size=_BATCH)))
    encoded = op.flat_map_batch("encode", rows, lambda b: [("", _encode(r).decode()) for _, r in b])
    op.output("out", encoded, FileSink(folder / "out/rows"))
    (folder / "out/rows").touch()
    init_db_dir(folder, 1)
    began = time.perf_counter()
    run_main(flow, epoch_interval=timedelta(seconds=1), recovery_config=RecoveryConfig(folder))
    return time.perf_counter() - began


if __name__ == "__main__":
    serve(run)
