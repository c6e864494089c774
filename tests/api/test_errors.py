"""A caller's slips, and an application's, arrive as the errors that the reference lists."""

import pytest

import gazette
from gazette.testing import Cluster
from tests.support.apps import Click, counter


class Careless(counter("careless", partitions=1)):
    @gazette.query(key="user")
    def mistyped(self, store, user: str) -> int:
        return "many"


@pytest.fixture(scope="module")
def client():
    with Cluster() as cluster:
        yield cluster.run(Careless)


def test_an_answer_of_the_wrong_type_blames_the_query(client):
    with pytest.raises(gazette.QueryFailed, match="mistyped does not fit its return annotation"):
        client.query(Careless.mistyped, user="ann")


def test_a_parameter_that_cannot_travel_is_named(client):
    with pytest.raises(gazette.InvalidInput, match="query total: parameter user"):
        client.query(Careless.total, user=object())


def test_a_position_may_be_a_dict_but_not_text(client):
    position = client.publish(Careless.clicks, Click("ann", 2))
    assert client.query(Careless.total, user="ann", after=dict(position)) == 2
    with pytest.raises(gazette.InvalidInput, match=r"Position\.parse"):
        list(client.read(Careless.clicks, after=str(position)))
    with pytest.raises(gazette.InvalidInput, match="is not a journal and an offset"):
        list(client.read(Careless.clicks, after=dict.fromkeys(position, "0")))


def test_a_query_key_must_be_named():
    with pytest.raises(gazette.InvalidInput, match="key='user'"):
        gazette.query("user")


async def test_serve_takes_paths_as_text_but_not_a_time(tmp_path):
    with Cluster() as cluster:
        settings = {"broker": cluster.broker, "etcd": cluster.etcd, "port": 0}
        async with gazette.serve(Careless, directory=str(tmp_path / "shards"), **settings):
            assert (tmp_path / "shards").is_dir()
        with pytest.raises(gazette.InvalidInput, match="start_from must be"):
            async with gazette.serve(Careless, start_from="2026-01-31", **settings):
                pass


def test_the_harness_takes_slips_as_the_client_does(gazette_harness):
    harness = gazette_harness(Careless)
    with pytest.raises(gazette.InvalidInput, match="not dict"):
        harness.feed(Careless.clicks, {"user": "ann"})
    harness.feed_raw(Careless.clicks, '{"user": "zoë"}\n')
    assert harness.query(Careless.total, user="zoë") == 1
