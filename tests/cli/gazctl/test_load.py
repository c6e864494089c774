"""gazctl topics load and forget."""

import gzip
from datetime import UTC, datetime
from pathlib import Path

import pytest

import gazette
from gazette.cli.gazctl.topic import loading
from gazette.errors import Unavailable
from gazette.ingest import destination, streams
from gazette.ingest.writes import Write
from gazette.message.catalog import resolve_topic
from tests.api.conftest import Click, new_topic

ROWS = "User;N\n" + "".join(f"{n:03};{n}\n" for n in range(200))
CLICKS = [Click(f"{n:03}", n) for n in range(200)]


@pytest.fixture
def client(cluster):
    with gazette.Client(cluster.broker) as client:
        yield client


@pytest.fixture
def topic(client):
    client.publish(topic := new_topic(4), [])
    return topic


def held(client, topic):
    return sorted(client.read(topic), key=lambda click: click.n)


def test_a_file_counts_once_unless_it_is_given_a_name(gazctl, client, topic):
    Path("a.csv").write_text(ROWS)
    load = f"topics load --topic {topic.name}"
    assert gazctl(load, "a.csv") == f"Loaded 200 records from a.csv into {topic.name}\n"
    assert "already, with 200 records" in gazctl(load, "-", stdin=gzip.compress(ROWS.encode()))
    assert held(client, topic) == CLICKS

    for _ in range(2):
        gazctl(load, "a.csv", "--id", "again")
    assert "--id is in use" in gazctl(load, "-", "--id", "again", stdin="user\nx\n", status=1)
    assert len(held(client, topic)) == 400


def test_a_file_that_has_grown_is_refused(gazctl, client, topic, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 256)
    load = f"topics load - --topic {topic.name}"
    gazctl(load, stdin="user\nann\n")
    gazctl(load, stdin=ROWS)
    assert "begins with a file of 200 records" in gazctl(load, stdin=ROWS + "x;1\n", status=1)
    assert "already, with 200" in gazctl(load, stdin=ROWS)
    assert len(held(client, topic)) == 201
    assert "Loaded 201" in gazctl(load, "--id", "all", stdin=ROWS + "x;1\n")


def test_a_late_bad_row_loads_nothing_unless_it_is_set_aside(gazctl, client, topic, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 256)
    monkeypatch.setattr(loading, "_FIRST_BYTES", 500)
    monkeypatch.setattr(loading, "_LATER_BYTES", 500)
    Path("a.csv").write_text(ROWS + "last;1,000\n")
    load = f"topics load --topic {topic.name}"
    error = gazctl(load, "a.csv", status=1)
    assert "a.csv: line 202: field 'n'" in error and "Nothing is loaded" in error
    assert gazctl(f"journals read -l topic={topic.name}") and held(client, topic) == []

    assert "overwrite" in gazctl(load, "a.csv", "--rejects", "a.csv", status=1)
    assert "set 1 bad row aside" in gazctl(load, "a.csv", "--rejects", "bad.csv")
    other = "user,n\na,1\nb,x\n"
    assert "has other rows" in gazctl(load, "-", "--rejects", "bad.csv", stdin=other, status=1)
    assert held(client, topic) == CLICKS
    gazctl(load, "bad.csv", "--thousands", ",")
    assert held(client, topic) == [*CLICKS, Click("last", 1000)]


def test_a_load_creates_a_topic_that_python_then_uses(gazctl, client):
    load = "topics load - --topic made"
    assert "--key FIELD or --partitions N" in gazctl(load, stdin=ROWS, status=1)
    assert "no column" in gazctl(load, "--key", "usr", stdin=ROWS, status=1)
    gazctl(load, "--key", "user", "--partitions", "3", stdin=ROWS.replace("N", "n"))
    gazctl(load, stdin="USER,N\n500,500\n")

    made = gazette.Topic("made", Click, partitions=3, key="user")
    first = list(client.read(made))
    assert sorted(first, key=lambda click: click.n) == [*CLICKS, Click("500", 500)]
    before = client.publish(made, [Click(f"x{n}") for n in range(30)])
    client.publish(made, first)
    assert list(client.read(made, after=before)) == first
    assert "is keyed by 'user'" in gazctl(load, "--key", "n", stdin=ROWS, status=1)
    assert "partitions=3" in gazctl(load, "--partitions", "2", stdin=ROWS, status=1)


class Ride(gazette.Message):
    ride_id: str
    started_at: datetime
    bike_type: str = ""


RIDES = "\ufeffRide ID,Started At,BikeType\r\n007,3/1/2030 6:00,cargo\r\n"


def test_a_sheet_that_is_loaded_before_its_class_exists_fits_it(gazctl, client):
    times = "--date-format '%m/%d/%Y %H:%M' --time-zone Europe/Berlin"
    gazctl(f"topics load - --topic sheet --key ride_id {times}", stdin=RIDES)

    ride = Ride("007", datetime(2030, 3, 1, 5, tzinfo=UTC), "cargo")
    assert list(client.read(gazette.Topic("sheet", Ride, key="ride_id"))) == [ride]


def test_an_application_that_would_miss_a_loaded_column_does_not_start(gazctl, cluster):
    gazctl("topics load - --topic spelt --key user", stdin="user,N\nann,5\n")
    spelt = gazette.Topic("spelt", Click, key="user")
    for _ in range(2):
        with pytest.raises(gazette.InvalidInput, match="column 'N' does not reach the field 'n'"):
            cluster.call(lambda client: resolve_topic(client, spelt, use="consume"))


@pytest.fixture
def cut_short(gazctl, client, topic, monkeypatch):
    """A load that stopped after its first partition's ACK."""
    append_each = Write._append_each

    async def first_only(write, content):
        if write.entry and content:
            await append_each(write, dict([min(content.items())]))
            raise Unavailable("cut")
        return await append_each(write, content)

    with monkeypatch.context() as patch:
        patch.setattr(Write, "_append_each", first_only)
        gazctl(f"topics load - --topic {topic.name}", stdin=ROWS, status=1)
    assert 0 < len(held(client, topic)) < 200


def test_a_rerun_says_that_it_finished_a_load(gazctl, client, topic, cut_short):
    load = f"topics load - --topic {topic.name}"
    describe = f"topics describe {topic.name}"
    assert "a load of 200 records has not finished" in gazctl.result(describe).stderr
    assert "Finished loading 200 records" in gazctl(load, stdin=ROWS)
    assert gazctl.result(describe).stderr == ""
    assert held(client, topic) == CLICKS
    assert "already" in gazctl(load, stdin=ROWS)
    assert "Loaded 1" in gazctl(load, stdin="user\nann\n")


def test_an_edited_file_is_not_loaded_over_half_a_load(
    gazctl, client, topic, cut_short, monkeypatch
):
    monkeypatch.setattr(destination, "_COMMIT_SECONDS", 0)
    load = f"topics load - --topic {topic.name}"
    error = gazctl(load, stdin=ROWS.replace("000;0", "000;7"), status=1)
    assert "earlier load of 200 records" in error and "Nothing is loaded" in error
    assert held(client, topic) == CLICKS
    assert "Loaded 1" in gazctl(load, stdin="user\nann\n")


def test_a_load_waits_for_one_that_is_still_committing(
    gazctl, client, topic, cut_short, monkeypatch
):
    monkeypatch.setattr(destination, "_COMMIT_SECONDS", 600)
    finish = destination.Destination.finish

    async def meanwhile(self, journals, suspects):
        await self.add_receipt(journals, *suspects)
        return await finish(self, journals, suspects)

    monkeypatch.setattr(destination.Destination, "finish", meanwhile)
    assert "Loaded 1" in gazctl(f"topics load - --topic {topic.name}", stdin="user\nann\n")


def test_a_topic_that_is_made_again_takes_the_same_file(gazctl, cluster):
    load = "topics load - --topic reborn --partitions 1"
    gazctl(load, stdin=ROWS)
    gazctl("topics delete reborn --force --etcd.address", cluster.etcd)
    assert "Loaded 200" in gazctl(load, stdin=ROWS)


def test_forgetting_lets_a_meant_change_through(gazctl, cluster, client, topic):
    rekeyed = gazette.Topic(topic.name, Click, partitions=4, key="n")
    with pytest.raises(gazette.InvalidInput, match=f"gazctl topics forget {topic.name}"):
        client.publish(rekeyed, CLICKS)
    gazctl("topics forget", topic.name)
    assert "not on record" in gazctl(f"topics load - --topic {topic.name}", stdin=ROWS, status=1)
    client.publish(rekeyed, CLICKS)


def test_appending_records_as_if_they_were_keys_is_refused(gazctl, client, topic):
    append = f"journals append -l topic={topic.name} -f lines -m modulo"
    assert "topics load" in gazctl(append, stdin='{"user":"a"}\n{"user":"b"}\n', status=1)
    gazctl(append, stdin='a\n{"user":"a"}\n')
    assert held(client, topic) == [Click("a")]
