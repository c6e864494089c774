"""Rows of a store's tables, in hexadecimal.

`layers.json` has each layer's after `BEFORE`, and what the release went on to publish for `AFTER`.
`half.json` has those of a split shard's upper half, with a backlog, before it has swept them.
"""

import json
from datetime import timedelta

from gazette.testing import Harness
from tests.consumer.ownership.helpers import HIGH, LOW, never_swept
from tests.layers.helpers import LEFT, Event, around
from tests.releases.layers import AFTER, BEFORE, LAYERS, Gathering, feed, published

HALF_TABLES = ("key-range", "backlog", "dead-letters", "layer.windows", "timers", "assumptions")


def rows_of(store, table):
    return {key.hex(): row.hex() for key, row in store.table(table).scan(b"", None)}


def layer_sample(layer):
    with Harness(around(layer)) as harness:
        feed(harness, BEFORE, 0)
        rows, earlier = rows_of(harness.store(), f"layer.{layer.name}"), len(published(harness))
        feed(harness, AFTER, 100)
        return {"rows": rows, "results": published(harness)[earlier:]}


def half_sample():
    with never_swept(), Harness(Gathering) as harness:
        harness.feed(LEFT, [Event(LOW, 1, 1), Event(HIGH, 1, 2)])
        harness.advance(timedelta(minutes=1))
        harness.split()
        harness.feed(LEFT, Event(HIGH, 10**15))  # No such time, so it becomes a dead letter.
        harness.advance(timedelta(minutes=1))
        harness.feed(LEFT, [Event(HIGH, 2, 3), Event(LOW, 50, 4), Event(HIGH, 3, 5)])
        return {name: rows_of(harness.store(HIGH), name) for name in HALF_TABLES}


def make(into):
    layers = {name: layer_sample(layer) for name, layer in LAYERS.items()}
    for name, sample in {"layers.json": layers, "half.json": half_sample()}.items():
        with (into / name).open("x") as file:
            print(json.dumps(sample), file=file)
