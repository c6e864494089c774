"""The applications whose tables the samples hold, and their input before and after."""

import json
from datetime import timedelta

import msgspec

import gazette
from tests.layers.helpers import (
    CLOSED,
    LATE,
    LEFT,
    PAIRS,
    RIGHT,
    SECOND,
    Closed,
    Event,
    around,
    join,
    seconds,
    windows,
)

GRACE = {"grace": 3 * SECOND}
BEFORE = {LEFT: [1, 3, 2, 8, 7, 9], RIGHT: [2, 4, 9, 10, 8]}
AFTER = {LEFT: [5, 7, 9, 12, 99], RIGHT: [8, 11, 30, 99]}


def aggregating(**shape):
    def report(txn, window):
        value, bounds = window.value, map(seconds, (window.start, window.end))
        numbers = *value["ids"], *value["top"], *(int(value[name]) for name in sorted(scalars))
        txn.publish(CLOSED, Closed(window.key, *bounds, numbers))

    kinds = gazette.Sum, gazette.Min, gazette.Max, gazette.Mean, gazette.Distinct
    scalars = {kind.__name__: kind("id") for kind in kinds} | {"Count": gazette.Count()}
    aggregate = scalars | {"ids": gazette.Collect("id"), "top": gazette.Top(2, by="id", of="id")}
    when = {"on_update" if "sliding" in shape else "on_close": report}
    return gazette.Windows("windows", time="at", idle=None, aggregate=aggregate, **when, **shape)


LAYERS = {
    "hopping": windows(size=6 * SECOND, step=3 * SECOND, **GRACE),
    "sessions": windows(gap=4 * SECOND, **GRACE),
    "latest join": join(**GRACE),
    "interval join": join(within=4 * SECOND, **GRACE),
    # The first release has none of the rest.
    "aggregated hopping": aggregating(size=6 * SECOND, step=3 * SECOND, **GRACE),
    "aggregated sessions": aggregating(gap=4 * SECOND, **GRACE),
    "sliding": aggregating(size=6 * SECOND, sliding=True, **GRACE),
    "count": aggregating(count=5),
    "outer join": join(within=SECOND, how="outer", **GRACE),
}


def feed(harness, times, first_id):
    for side, (topic, ats) in enumerate(times.items()):
        ids = enumerate(ats, first_id + 10 * side)
        harness.feed(topic, [Event("ab"[at % 3 == 0], at, id) for id, at in ids])


def published(harness):
    return json.loads(msgspec.json.encode(harness.read(CLOSED) + harness.read(PAIRS)))


class Gathering(around(windows(size=4 * SECOND), topics=(LEFT,))):
    dead_letters = True

    @gazette.batched(size=100, wait=timedelta(minutes=1))
    def consume_batch(self, txn, events):
        for event in events:
            self.consume(txn, event)
            txn.set_timer(event.key, txn.now + timedelta(hours=1))

    def on_timer(self, txn, key):
        txn.publish(LATE, Event(key, -1))

    def owner_key(self, key):
        return key
