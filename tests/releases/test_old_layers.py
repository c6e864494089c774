"""Windows and joins that the first release left open carry on, with the results that it gives.

`layers-0.1.0.json` has each layer's rows after `BEFORE`, and what that release went on to publish
for `AFTER`. It was made by running this module with that release. Never remake it to pass.
"""

import json
from pathlib import Path

import msgspec
import pytest

from gazette.testing import Harness
from tests.layers.helpers import CLOSED, LEFT, PAIRS, RIGHT, SECOND, Event, around, join, windows

RECORDED = Path(__file__).with_name("layers-0.1.0.json")
GRACE = {"grace": 3 * SECOND}
LAYERS = {
    "hopping": windows(size=6 * SECOND, step=3 * SECOND, **GRACE),
    "sessions": windows(gap=4 * SECOND, **GRACE),
    "latest join": join(**GRACE),
    "interval join": join(within=4 * SECOND, **GRACE),
}
BEFORE = {LEFT: [1, 3, 2, 8, 7, 9], RIGHT: [2, 4, 9, 10, 8]}
AFTER = {LEFT: [5, 7, 9, 12, 99], RIGHT: [8, 11, 30, 99]}


def feed(harness, times, first_id):
    for side, (topic, ats) in enumerate(times.items()):
        ids = enumerate(ats, first_id + 10 * side)
        harness.feed(topic, [Event("ab"[at % 3 == 0], at, id) for id, at in ids])


def published(harness):
    return json.loads(msgspec.json.encode(harness.read(CLOSED) + harness.read(PAIRS)))


@pytest.mark.parametrize("name", LAYERS)
def test_open_state_carries_on(name):
    layer, recorded = LAYERS[name], json.loads(RECORDED.read_text())[name]

    def plant_rows(self, txn, event):
        for key, value in recorded["rows"].items():
            txn.store.table(f"layer.{layer.name}").put(bytes.fromhex(key), bytes.fromhex(value))

    planting = type("Planting", (around(layer),), {"the_layer": None, "consume": plant_rows})
    with Harness(planting) as harness:
        harness.feed(LEFT, Event("a", 0))
        harness.restart(around(layer))
        feed(harness, AFTER, 100)
        assert published(harness) == recorded["results"]
        assert harness.store().table(f"layer.{layer.name}").scan(b"k", b"l") == []


def record(layer):
    with Harness(around(layer)) as harness:
        feed(harness, BEFORE, 0)
        rows = harness.store().table(f"layer.{layer.name}").scan(b"", None)
        earlier = len(published(harness))
        feed(harness, AFTER, 100)
        hexes = {key.hex(): value.hex() for key, value in rows}
        return {"rows": hexes, "results": published(harness)[earlier:]}


if __name__ == "__main__":
    RECORDED.write_text(json.dumps({name: record(one) for name, one in LAYERS.items()}) + "\n")
