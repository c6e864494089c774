"""Quix Streams, exactly-once, with RocksDB and its changelog. The argument is Kafka's address."""

# mypy: disable-error-code="import-not-found"

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from quixstreams import Application
from quixstreams.dataframe.windows import Count

from bench.nexmark.events import GRACE, SIZE, STEP, Event
from bench.nexmark.peers import rules
from bench.nexmark.peers.serving import serve

_KAFKA: dict[str, Any] = {"bootstrap.servers": sys.argv[1], "enable.metrics.push": False}
_FOR_EVER = {"retention.ms": "-1"}  # The events are dated long ago.
_CLOSING = "partition"  # By default, only an event of the same key closes a window.


def _keyed(frame: Any, key: Callable[[Any], str]) -> Any:
    """A query may regroup only once, and q4 and q5 need that for their second step."""
    return frame if key is rules.auction_of else frame.group_by(key, name="key")


def _stepped(frame: Any, rule: rules.Rule) -> Any:
    def step(item: Any, stored: Any) -> Any:
        state, outputs = rule.step(stored.get("state"), item)
        if state is not None:
            stored.set("state", state)
        return outputs

    return _keyed(frame, rule.key).apply(step, stateful=True, expand=True)


def _timed(events: Any, wanted: Callable[[Any], bool], key: Callable[[Any], str]) -> Any:
    return _keyed(events.filter(wanted).set_timestamp(lambda e, *_: e.millis), key)


def _folded(keyed: Any, fold: Callable[[Any, Any], Any]) -> Any:
    windows = keyed.tumbling_window(SIZE, grace_ms=GRACE)
    return windows.reduce(fold, functools.partial(fold, None)).final(_CLOSING)


def _counted(windows: Any, beyond: int = 0) -> Any:
    def row(window: dict[str, int], key: str, *_: object) -> list[int]:
        return [int(key), window["bids"], window["start"], window["end"] + beyond]

    return windows.agg(bids=Count()).final(_CLOSING).apply(row, metadata=True)


def _newcomers(window: dict[str, Any], person: str, *_: object) -> list[Any]:
    return [[int(person), window["value"][0], window["start"]]] if all(window["value"]) else []


def _results(query: str, events: Any) -> Any:
    if query == "q5":
        bids = _timed(events, rules.is_bid, rules.auction_of)
        return _stepped(_counted(bids.hopping_window(SIZE, STEP, grace_ms=GRACE)), rules.LEADER)
    if query == "q7":
        bids = _timed(events, rules.is_bid, lambda _: "all")
        return _folded(bids, rules.higher).apply(lambda window: window["value"])
    if query == "q8":
        activity = _folded(_timed(events, rules.is_not_bid, rules.seller_of), rules.noted)
        return activity.apply(_newcomers, metadata=True, expand=True)
    if query == "q11":
        bids = _timed(events, rules.is_bid, lambda bid: str(bid.bidder))
        return _counted(bids.session_window(SIZE, grace_ms=GRACE), beyond=SIZE - 1)
    wanted, steps = rules.UNWINDOWED[query]
    return functools.reduce(_stepped, steps, events.filter(wanted))


def run(query: str, lines: Path, folder: Path) -> float:
    """Timed from the first message to the last, which leaves out the final commit."""
    source, last = _filled(lines)
    _create(folder.name)
    times = []

    def processed(topic: str, partition: int, offset: int) -> None:
        if offset in (0, last):
            times.append(time.perf_counter())
            if offset == last:
                app.stop()

    app = Application(
        broker_address=sys.argv[1],
        consumer_group=folder.name,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        state_dir=folder,
        loglevel="WARNING",
        on_message_processed=processed,
        # Otherwise librdkafka sleeps for a second whenever its queue of fetched messages is full.
        consumer_extra_config=_KAFKA | {"fetch.queue.backoff.ms": 10},
        producer_extra_config=_KAFKA,
    )
    raw = app.dataframe(app.topic(source, key_deserializer="str", value_deserializer="bytes"))
    results = _results(query, raw.apply(msgspec.json.Decoder(Event).decode))
    results.to_topic(app.topic(folder.name, key_serializer="str"))
    app.run()
    _copy_committed(folder.name, folder / "out/rows")
    return times[1] - times[0]


def _create(topic: str) -> None:
    admin = AdminClient(_KAFKA)
    admin.create_topics([NewTopic(topic, 1, 1, config=_FOR_EVER)])[topic].result()


@functools.cache
def _filled(lines: Path) -> tuple[str, int]:
    """A topic that holds the lines, keyed by auction, and its last offset."""
    _create(lines.stem)
    producer = Producer(_KAFKA | {"enable.idempotence": True, "queue.buffering.max.messages": 0})
    for line in (every := lines.read_bytes().splitlines()):
        producer.produce(lines.stem, line, str(msgspec.json.decode(line).get("auction")))
    if producer.flush(600):
        sys.exit("Kafka did not take every line")
    return lines.stem, len(every) - 1


def _copy_committed(topic: str, path: Path) -> None:
    reading = {"group.id": "check", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer(_KAFKA | reading | {"isolation.level": "read_committed"})
    consumer.assign([TopicPartition(topic, 0, 0)])
    with path.open("wb") as rows:
        while (record := consumer.poll(60)) is not None and not record.error():
            rows.write((record.value() or b"") + b"\n")
    consumer.close()
    error = record.error() if record is not None else None
    if error is None or error.code() != KafkaError._PARTITION_EOF:
        sys.exit(f"could not read {topic} to its end")


if __name__ == "__main__":
    serve(run)
