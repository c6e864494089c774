"""Flink's DataStream API, with Python functions."""

# mypy: disable-error-code="import-not-found, misc"

import functools
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
from pyflink.common import Duration, Encoder, Time, Types, WatermarkStrategy
from pyflink.common.watermark_strategy import TimestampAssigner
from pyflink.datastream import StreamExecutionEnvironment, functions, window
from pyflink.datastream.connectors.file_system import FileSink, FileSource, StreamFormat
from pyflink.datastream.state import ValueStateDescriptor

from bench.nexmark.events import GRACE, SIZE, STEP, Event
from bench.nexmark.peers import flink, rules
from bench.nexmark.peers.serving import serve

_SETTINGS = {
    "python.fn-execution.bundle.size": "100000",
    "python.state.cache-size": "100000",
}
# Functions run inside the JVM for these, and otherwise in a process that caches state. Sessions
# fail inside the JVM.
_EMBEDDED = ("q3", "q4", "q5", "q8")
_SIZE, _STEP = Time.milliseconds(SIZE), Time.milliseconds(STEP)


class _Decoding(functions.FlatMapFunction):
    def __init__(self, wanted: Callable[[Any], bool]) -> None:
        self._wanted = wanted

    def open(self, context: Any) -> None:
        self._decode = msgspec.json.Decoder(Event).decode

    def flat_map(self, line: str) -> Iterable[Event]:
        if self._wanted(event := self._decode(line)):
            yield event


class _Stepping(functions.KeyedProcessFunction):
    def __init__(self, rule: rules.Rule) -> None:
        self._step = rule.step

    def open(self, context: Any) -> None:
        self._stored = context.get_state(ValueStateDescriptor("state", Types.PICKLED_BYTE_ARRAY()))

    def process_element(self, item: Any, context: Any) -> Iterable[Any]:
        state, outputs = self._step(self._stored.value(), item)
        if state is not None:
            self._stored.update(state)
        yield from outputs


class _EventTime(TimestampAssigner):
    def extract_timestamp(self, event: Event, earlier: int) -> int:
        return event.millis


class _Folding(functions.AggregateFunction):
    def __init__(self, fold: Callable[[Any, Any], Any], start: Any) -> None:
        self._fold, self._start = fold, start

    def create_accumulator(self) -> Any:
        return self._start

    def add(self, event: Event, value: Any) -> Any:
        return self._fold(value, event)

    def get_result(self, value: Any) -> Any:
        return value

    def merge(self, one: int, other: int) -> int:
        return one + other  # Only sessions merge, and they are counted.


class _Closing(functions.ProcessWindowFunction):
    def __init__(self, rows: Callable[[int, Any, Any], list[Any]]) -> None:
        self._rows = rows

    def process(self, key: str, context: Any, values: Iterable[Any]) -> Iterable[Any]:
        return self._rows(int(key), context.window(), *values)


def _stepped(stream: Any, rule: rules.Rule) -> Any:
    return stream.key_by(rule.key, Types.STRING()).process(_Stepping(rule))


def _folded(events: Any, key: Any, shape: Any, fold: Any, rows: Any, start: Any = None) -> Any:
    watermarks = WatermarkStrategy.for_bounded_out_of_orderness(Duration.of_millis(GRACE))
    timed = events.assign_timestamps_and_watermarks(
        watermarks.with_timestamp_assigner(_EventTime())
    )
    windows = timed.key_by(key, Types.STRING()).window(shape)
    return windows.aggregate(_Folding(fold, start), _Closing(rows), Types.PICKLED_BYTE_ARRAY())


def _counted(bids: Any, key: Any, shape: Any) -> Any:
    return _folded(
        bids, key, shape, lambda n, _: n + 1, lambda k, w, n: [[k, n, w.start, w.end]], 0
    )


def _results(query: str, events: Callable[[Callable[[Any], bool]], Any]) -> Any:
    tumbling = window.TumblingEventTimeWindows.of(_SIZE)
    if query == "q5":
        hopping = window.SlidingEventTimeWindows.of(_SIZE, _STEP)
        return _stepped(_counted(events(rules.is_bid), rules.auction_of, hopping), rules.LEADER)
    if query == "q7":
        bids = events(rules.is_bid)
        return _folded(bids, lambda _: "0", tumbling, rules.higher, lambda k, w, best: [best])
    if query == "q8":
        return _folded(
            events(rules.is_not_bid),
            rules.seller_of,
            tumbling,
            rules.noted,
            lambda person, w, activity: [[person, activity[0], w.start]] if all(activity) else [],
        )
    if query == "q11":
        sessions = window.EventTimeSessionWindows.with_gap(_SIZE)
        return _counted(events(rules.is_bid), lambda bid: str(bid.bidder), sessions)
    wanted, steps = rules.UNWINDOWED[query]
    return functools.reduce(_stepped, steps, events(wanted))


def run(query: str, lines: Path, folder: Path) -> float:
    mode = {"python.execution-mode": "thread" if query in _EMBEDDED else "process"}
    cluster = StreamExecutionEnvironment.get_execution_environment(
        flink.configuration(folder, _SETTINGS | mode)
    )
    file = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(lines)).build()
    source = cluster.from_source(file, WatermarkStrategy.no_watermarks(), "lines")
    rows = _results(query, lambda wanted: source.flat_map(_Decoding(wanted)))
    sink = FileSink.for_row_format(str(folder / "out"), Encoder.simple_string_encoder()).build()
    rows.map(lambda row: msgspec.json.encode(row).decode(), Types.STRING()).sink_to(sink)
    job = cluster.execute_async()
    began = time.perf_counter()
    job.get_job_execution_result().result()
    return time.perf_counter() - began


if __name__ == "__main__":
    serve(run)
