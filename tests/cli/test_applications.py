"""Several applications and factories under `gazette dev` and `gazette run`; reloads and resets."""

import signal
import sys

import pytest

import gazette
from gazette.broker.dev import DevCluster
from gazette.consumer.loading import load_application
from tests.support.consumers import ConsumerProcess
from tests.support.dev import DevProcess, is_ready
from tests.support.ports import free_port
from tests.support.waiting import wait_until

APP = """
import logging
import gazette

words, sizes = gazette.Topic("words", dict), gazette.Topic("sizes", dict)

class Measure(gazette.Application):
    name, sources, outputs = "measure", [words], [sizes]

    def consume(self, txn, word):
        logging.getLogger("mine").info("measured %s", word["text"])
        txn.publish(sizes, {"size": len(word["text"])})

class Sum(gazette.Application):
    name, sources = "sum", [sizes]

    def __init__(self, factor):
        self.factor = factor

    def consume(self, txn, size):
        txn.store.state["sum"] = txn.store.state.get("sum", 0) + size["size"] * self.factor

    @gazette.query
    def sum(self, store) -> int:
        return store.state["sum"]

def make_sum():
    return Sum(1)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "chained.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield tmp_path
    sys.modules.pop("chained", None)


def sum_after(text, broker, consumer):
    exec(APP, app := {"__name__": "client"})
    with gazette.Client(broker, consumer=consumer) as client:
        position = client.publish(app["words"], {"text": text})
        return client.query(app["Sum"].sum, after=position)[0]


def test_a_reloading_session_outlasts_slips_and_keeps_its_state(project):
    dev = DevProcess(project / ".gazette", ["chained:Measure", "chained:make_sum"], cwd=project)
    dev.command.append("--reload")

    def save(code, sign):
        before = dev.output().count(sign)
        (project / "chained.py").write_text(code)
        wait_until(lambda: dev.output().count(sign) > before, sign)

    with dev:
        assert sum_after("abc", dev.broker, dev.consumer) == 3
        save(APP + "def (", "the previous code runs on")
        assert sum_after("de", dev.broker, dev.consumer) == 5
        save(APP.replace("Sum(1)", "Sum(100)"), "sum (")
        wait_until(lambda: is_ready(dev.consumer), "the first application")
        assert sum_after("f", dev.broker, dev.consumer) == 105
        assert dev.stop(signal.SIGINT) == 0 and not is_ready(dev.consumer)
    assert f"chained.py, line {APP.count(chr(10)) + 1}" in dev.output()
    logged = [line.split(" INFO ")[1] for line in dev.output().splitlines() if " INFO " in line]
    assert logged == [f"mine: measured {text}" for text in ("abc", "de", "f")]
    assert "Traceback" not in dev.output(), dev.output()


def test_run_gives_each_application_a_process_and_a_port(project, gazette_cluster):
    broker, etcd, port = gazette_cluster.broker, gazette_cluster.etcd, free_port(2)
    with ConsumerProcess(
        "chained:Measure", broker, etcd, project, "both", "chained:make_sum", port=port, cwd=project
    ) as both:
        assert sum_after("abc", broker, both.wait_ready().address) == 3
        assert is_ready(f"http://127.0.0.1:{port + 1}")
        both.process.terminate()
        assert both.process.wait() == 0


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        ("def make(size): ...", "must need no arguments"),
        ("def make(): ...", "must return a gazette.Application, not NoneType"),
        ("async def make(): ...", "not coroutine"),
        ("def make(): return {}['URL']", r"chained.py, line \d+: KeyError: 'URL'"),
    ],
)
def test_a_faulty_factory_is_named(project, factory, cause):
    (project / "chained.py").write_text(APP + factory)
    with pytest.raises(gazette.InvalidInput, match=cause):
        load_application("chained:make")


def test_a_factory_may_set_attributes_but_not_make_new_topics(project):
    factory = """
def make():
    made = Sum(1)
    made.name, made.outputs = "other", [gazette.Topic("new", dict)]
    return made
"""
    (project / "chained.py").write_text(APP + factory)
    loaded = load_application("chained:make")
    assert loaded.application.name == "other"
    with pytest.raises(gazette.InvalidInput, match="the same Topic objects each time"):
        loaded.factory()


async def test_a_reset_deletes_all_that_is_ours_and_nothing_else(tmp_path):
    topic = gazette.Topic("words", dict)
    names = ["notes.txt", "fragments/words/a-b-c.txt", "spools/mine", "shards/mine/data"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)

    async def words_after(n, *, reset):
        async with (
            DevCluster(tmp_path, port=0, etcd_port=0, reset=reset) as dev,
            gazette.AsyncClient(dev.broker_endpoint) as client,
        ):
            with pytest.raises(gazette.InvalidInput, match="another gazette dev is using"):
                await DevCluster(tmp_path, port=0, etcd_port=0, reset=True).__aenter__()
            await client.publish(topic, {"n": n})
            return [word["n"] async for word in client.read(topic)]

    assert await words_after(1, reset=True) == [1]
    assert await words_after(2, reset=False) == [1, 2]
    assert await words_after(3, reset=True) == [3]
    (tmp_path / "format").write_text("resetting")  # One was killed half way.
    assert await words_after(4, reset=False) == [4]
    assert len(list(tmp_path.glob("fragments/words/part-000/*"))) == 1
    assert [(tmp_path / name).read_text() for name in names] == names
