import json
import sys
import types

import pytest

from tests.docs.pages import blocks
from tests.docs.terminal import Terminal
from tests.support.outside.spark import spark
from tests.support.waiting import wait_until

__all__ = ["spark"]

TUTORIAL = "docs/tutorial.md"


def section(heading):
    found = [b for b in blocks(TUTORIAL) if b.heading == heading and b.language != "python"]
    return [block.code for block in found]


def test_the_tutorial_does_what_it_says(tmp_path):
    with Terminal(tmp_path) as terminal:
        terminal.save_files(TUTORIAL)
        (start,) = section("Run it")
        dev = terminal.start(start, port=8081)

        *transcripts, read_totals = section("Feed it and query it")
        for transcript in [*transcripts, *section("Test it")]:
            terminal.replay(transcript)
        lines = terminal.run(read_totals).splitlines()
        assert sorted(json.loads(line)["total"] for line in lines) == [1, 2, 7, 11]

        dev.kill()
        dev.wait()
        terminal.start(start, port=8081)
        terminal.replay(*section("Kill it"))

        start_second, list_shards, after_its_death = section("Add a standby")
        second = terminal.start(start_second, port=8082)
        wait_until(lambda: terminal.run(list_shards).count("STANDBY") == 4, "four standbys")
        second.kill()
        terminal.replay(after_its_death)


@pytest.mark.long
def test_the_spark_job_loads_and_shows_the_clicks(spark, gazette_cluster, monkeypatch, capsys):
    files = {block.file_name: block.code for block in blocks(TUTORIAL)}
    app = types.ModuleType("app")
    monkeypatch.setitem(sys.modules, "app", app)
    exec(files["app.py"], vars(app))
    client = gazette_cluster.run(app.Totals)

    # The job's getOrCreate finds the tests' own session.
    exec(files["load.py"].replace("http://localhost:8080", gazette_cluster.broker), {})
    assert "|user-3|   100|" in capsys.readouterr().out
    wait_until(lambda: client.query(app.Totals.total, user="user-3") == 100, "the total")
