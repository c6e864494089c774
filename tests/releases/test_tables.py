"""Tables that a release left in a store carry on, with the results that it went on to give."""

import json
from datetime import timedelta

import pytest

import gazette
from gazette.store import JSONFileStore
from gazette.testing import Harness
from tests.consumer.ownership.helpers import HIGH, never_swept, processors
from tests.layers.helpers import CLOSED, LATE, Closed, Event, around
from tests.releases.history import SAMPLES
from tests.releases.layers import AFTER, LAYERS, Gathering, feed, published

RECORDED = {
    (path.parent.name, name): recorded
    for path in sorted(SAMPLES.glob("release-*/layers.json"))
    for name, recorded in json.loads(path.read_text()).items()
}
HALF = json.loads((SAMPLES / "release-2/half.json").read_text())
FORMAT = b"\0format".hex()


def planting(application, tables):
    """Writes the rows as its shard starts, past all that would check them."""

    class Planting(application):
        def open_store(self, shard):
            store = super().open_store(shard)
            for name, rows in tables.items() if not store.restore().sources else ():
                for key, value in rows.items():
                    store.table(name).put(bytes.fromhex(key), bytes.fromhex(value))
            return store

    return Planting


def with_layer(release, name):
    layer, recorded = LAYERS[name], RECORDED[release, name]
    return planting(around(layer), {f"layer.{layer.name}": recorded["rows"]}), recorded["results"]


@pytest.mark.parametrize(("release", "name"), RECORDED)
def test_open_state_carries_on(release, name):
    application, results = with_layer(release, name)
    with Harness(application) as harness:
        feed(harness, AFTER, 100)
        assert published(harness) == results
        if release == "release-1":  # Its rows have all been moved or closed.
            assert harness.store().table(f"layer.{LAYERS[name].name}").scan(b"k", b"l") == []


@pytest.mark.parametrize("is_stalled", [False, True], ids=["swept", "only hidden"])
@pytest.mark.parametrize("name", [name for release, name in RECORDED if release == "release-1"])
def test_the_first_releases_layers_are_divided(name, is_stalled):
    application, results = with_layer("release-1", name)
    with never_swept(is_stalled), Harness(application) as harness:
        while harness.store("a") is harness.store("b"):
            harness.split("a")
        feed(harness, AFTER, 100)
        assert sorted(published(harness), key=repr) == sorted(results, key=repr)


def upper_half(tables):
    class Upper(planting(Gathering, tables)):
        shards_per_partition = 2

        def open_store(self, shard):
            return super().open_store(shard) if shard.key_range.begin else JSONFileStore(shard)

    return Upper


def test_a_half_that_has_yet_to_be_swept_carries_on():
    with Harness(upper_half(HALF)) as harness:
        assert processors(harness)[1].dead_letters == 1
        harness.advance(timedelta(hours=2))
        assert harness.read(CLOSED) == [Closed(HIGH, 0, 4, (2, 3))]
        assert harness.read(LATE) == [Event(HIGH, 3, 5), Event(HIGH, -1)]


@pytest.mark.parametrize("table", HALF)
def test_a_later_version_of_a_table_is_refused(table):
    later = HALF[table] | {FORMAT: HALF[table][FORMAT] + b"0".hex()}
    with (
        pytest.raises(gazette.DataError, match="the release of Gazette that wrote it"),
        Harness(upper_half(HALF | {table: later})) as harness,
    ):
        harness.advance(timedelta(hours=2))
