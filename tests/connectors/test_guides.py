"""The connectors' guides, run as they are written."""

import json
import random
import sys
import threading
import types
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.docs.pages import blocks
from tests.support.consumers import shards_at
from tests.support.outside.postgres import postgres
from tests.support.waiting import wait_until

__all__ = ["postgres"]


@pytest.fixture
def guide(monkeypatch):
    def load(page):
        module = types.ModuleType("guide")
        monkeypatch.setitem(sys.modules, "guide", module)
        for block in blocks(f"docs/connectors/{page}.md", "python"):
            exec(block.code, vars(module))
        return module

    return load


@pytest.fixture
def shop(monkeypatch):
    """Answers 503 while its list holds a None."""
    orders = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if None in (now := list(orders)):
                return self.send_error(503)
            after = int(self.path.partition("after=")[2])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps([o for o in now if o["id"] > after][:3]).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        (thread := threading.Thread(target=server.serve_forever, args=(0.05,))).start()
        monkeypatch.setenv("SHOP_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield orders
        server.shutdown()
        thread.join()


def test_the_source_passes_its_test(guide, gazette_harness, shop):
    guide("README").test_each_order_comes_once(gazette_harness, shop)


def test_the_sink_passes_its_test(guide, gazette_harness, tmp_path):
    guide("README").test_each_order_is_written_once(gazette_harness, tmp_path)


def test_the_source_waits_out_an_api_that_fails(guide, shop, gazette_cluster):
    module = guide("README")
    shop += [None, *({"id": id, "user": "ann"} for id in range(1, 6))]
    client = gazette_cluster.run(module.orders_in)
    wait_until(lambda: "HTTP Error 503" in str(shards_at(gazette_cluster.consumer)))
    shop.remove(None)
    wait_until(lambda: len(list(client.read(module.orders))) >= 5)
    assert [order.id for order in client.read(module.orders)] == [1, 2, 3, 4, 5]


@pytest.mark.long
def test_a_table_stays_in_step_through_every_crash(guide, gazette_harness, postgres, monkeypatch):
    module, draw = guide("tables"), random.Random(1)
    changes = [
        module.Account(draw.randrange(6), f"o'wner {n}", Decimal(n) / 4, draw.random() < 0.2)
        for n in range(60)
    ]
    expected = {}
    for each in changes:
        count = expected.pop(each.id, [0])[-1] + 1
        if not each.closed:
            expected[each.id] = (each.id, each.owner, each.balance, count)

    def reset():
        with postgres.fresh()() as connection:
            monkeypatch.setenv("DATABASE_URL", connection.info.dsn)

    def table(store):
        return store.execute("SELECT * FROM accounts ORDER BY id").fetchall()

    reset()
    harness = gazette_harness(module.AccountsTable)
    harness.feed(module.accounts, changes)
    with (store := harness.store(0)).reading():
        assert table(store) == sorted(expected.values())
    harness.close()
    assert len(harness.check_crashes(reset=reset, state=table)) >= 8
