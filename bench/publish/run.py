"""One client publishes a list of messages to one journal, until all are durable."""

import time

import gazette
from bench import brokers, go, harness, report
from bench.keyed_count.gazette_app import topic
from bench.keyed_count.workload import Event

_MESSAGES = 1_000_000
_ITERATING = "Gazette, from an iterator"


def main(repeats: int) -> None:
    # The same messages as Go's driver makes.
    events = [
        Event(f"user-{index % 50_000:06}", 1, f"/catalog/item/{index % 9973:06}")
        for index in range(harness.scaled(_MESSAGES))
    ]
    systems = {
        report.OURS: lambda: _ours(events, as_list=True),
        _ITERATING: lambda: _ours(events, as_list=False),
        go.NAME: lambda: _go(len(events)),
    }
    report.record(
        "Publishing from one client",
        "messages/s",
        report.in_turn(repeats, systems),
        report.at_least(1.5, of=go.NAME),
        report.ratio(system=_ITERATING, of=go.NAME),
        note=f"{len(events):,} messages, encoded and made durable at replication 1",
    )


def _ours(events: list[Event], *, as_list: bool) -> float:
    with (
        brokers.site() as site,
        site.broker("--broker.default-store=file:///", "--broker.default-replication=1") as broker,
        gazette.Client(broker.address) as client,
    ):
        client.publish(topic, events[0])  # Creates the journal, as Go's is beforehand.
        began = time.perf_counter()
        client.publish(topic, events if as_list else iter(events))
        seconds = time.perf_counter() - began
        found = client.read(topic)
        next(found)
        if not all(a == b for a, b in zip(events, found, strict=True)):
            raise harness.WrongResult("the messages read back are not those published")
    return len(events) / seconds


def _go(count: int) -> float:
    with brokers.site() as site, go.broker(site) as broker:
        go.create_journals(broker.address, "events")
        result = go.drive("publish", broker=broker.address, journal="events", count=count)
    return count / float(result["seconds"])
