"""The manual's Python runs. The README's is in tests/consumer/test_run_command.py."""

import ast
import inspect
import os
import subprocess
import sys
import textwrap
import types

import psycopg
import pytest

import gazette
import gazette.store
from tests.docs.pages import PAGES, ROOT, blocks
from tests.support.dev import in_process_dev
from tests.support.outside.postgres import postgres

__all__ = ["postgres"]

WITH_THEIR_OWN_TESTS = [
    block
    for page in (
        "recipes",
        "windows",
        "testing",
        "async",
        "chains",
        "web",
        "state",
        "splitting",
        "erasure",
    )
    for block in blocks(f"docs/{page}.md", "python")
]
STORES = {name: getattr(gazette.store, name) for name in gazette.store.__all__}


class Visit(gazette.Message):
    user: str
    page: str


visits = gazette.Topic("visits", Visit, key="user")


def sample(page, heading):
    return next(b.code for b in blocks(f"docs/{page}.md", "python") if b.heading == heading)


def as_module(code, monkeypatch):
    module = types.ModuleType("sample")
    monkeypatch.setitem(sys.modules, "sample", module)
    exec(code, vars(module))
    return module


def as_application(methods, **names):
    scope = {"gazette": gazette, "visits": visits, **STORES, **names}
    head = "class Visits(gazette.Application):\n    name, sources = 'visits', [visits]\n"
    exec(head + textwrap.indent(methods, "    "), scope)
    return scope["Visits"]


@pytest.mark.parametrize("block", WITH_THEIR_OWN_TESTS, ids=lambda block: block.heading)
def test_the_block_passes_its_own_tests(block, request, monkeypatch):
    module = as_module(block.code, monkeypatch)
    tests = [value for key, value in vars(module).items() if key.startswith("test_")]
    assert tests
    for test in tests:
        test(*map(request.getfixturevalue, inspect.signature(test).parameters))


def test_every_block_parses_and_names_only_what_gazette_has():
    for block in (block for page in PAGES for block in blocks(page, "python")):
        for node in ast.walk(ast.parse(block.code)):
            if isinstance(node, ast.Attribute):
                owner = ast.unparse(node.value)
                if owner in ("gazette", "gazette.spark"):
                    assert node.attr in dir(eval(owner)), f"{block.heading}: {ast.unparse(node)}"


def test_the_readme_and_the_tutorial_show_one_application():
    assert blocks("README.md", "python")[0].code == sample("tutorial", "Write an application")


def test_the_sample_passes_strict_mypy(tmp_path):
    application, client = blocks("README.md", "python")
    (tmp_path / "app.py").write_text(application.code)
    (tmp_path / "client.py").write_text(client.code)
    (tmp_path / "slip.py").write_text("import app, gazette\ngazette.Client().read('clicks')\n")
    # From the root, so that the cache of `make lint` serves.
    files = [tmp_path / name for name in ("app.py", "client.py", "slip.py")]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", *files],
        cwd=ROOT,
        env=os.environ | {"MYPYPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    blamed = {os.path.basename(line.partition(":")[0]) for line in checked.stdout.splitlines()}
    assert blamed == {"slip.py"}, checked.stdout + checked.stderr


async def test_serving_inside_a_program(tmp_path, monkeypatch):
    application = as_module(sample("tutorial", "Write an application"), monkeypatch).Totals
    async with in_process_dev(tmp_path) as dev:

        async def ask(address):
            async with gazette.AsyncClient(dev.broker_endpoint, consumer=address) as client:
                return await client.query(application.total, user="ann")

        code = sample("applications", "Inside an asyncio program")
        code = code.replace('"http://localhost:8080"', "broker, etcd=etcd")
        assert "etcd=etcd" in code
        code = textwrap.indent(code.replace("...", "return await ask(address)"), "    ")
        scope = {"gazette": gazette, "Totals": application, "ask": ask}
        exec(f"async def program(broker, etcd):\n{code}", scope)
        assert await scope["program"](dev.broker_endpoint, dev.etcd_endpoint) == 0


def test_column_families(gazette_harness):
    code = sample("stores", "Column families and options")
    opening, _, writing = code.strip().rpartition("\n")
    methods = (
        f"def open_store(self, shard):\n{textwrap.indent(opening, '    ')}\n    return store\n"
        f"def consume(self, txn, visit):\n    txn.{writing}\n"
    )
    harness = gazette_harness(as_application(methods))
    harness.feed(visits, Visit("ann", "/"))
    assert harness.store().family("visits")["ann"] == ["/", "/about"]


def test_sqlite(gazette_harness):
    application = as_application(sample("stores", "SQLiteStore"))
    harness = gazette_harness(application)
    harness.feed(visits, Visit("ann", "/"))
    assert harness.query(application.pages, user="ann") == [{"page": "/"}]


def test_json_file(gazette_harness):
    harness = gazette_harness(as_application(sample("stores", "JSONFileStore")))
    harness.feed(visits, Visit("ann", "/"))
    harness.restart()
    assert harness.store().state == {"ann": {"/"}}


def test_publishing_and_reading(gazette_cluster, monkeypatch, capsys):
    code = sample("messages", "Topics, messages and clients")
    as_module(code.replace("http://localhost:8080", gazette_cluster.broker), monkeypatch)
    printed = sorted(capsys.readouterr().out.splitlines())
    assert printed == ["Click(user='ann', n=1)", "Click(user='bob', n=2)"]


def test_postgres(gazette_harness, postgres):
    with postgres.fresh()() as connection:
        environment = types.SimpleNamespace(environ={"DATABASE_URL": connection.info.dsn})
        application = as_application(sample("stores", "SQLStore"), psycopg=psycopg, os=environment)
        gazette_harness(application).feed(visits, Visit("ann", "/"))
        assert connection.execute("SELECT * FROM visits").fetchall() == [("ann", "/")]


def test_signing_a_token():
    scope = {"gazette": gazette, "keys": "k" * 44}
    exec(sample("security", "Tokens"), scope)
    verifier = gazette.Security(auth_keys=scope["keys"])
    assert verifier.verify(f"Bearer {scope['token']}", gazette.Capability.READ)
