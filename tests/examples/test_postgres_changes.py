import runpy
from decimal import Decimal

from tests.docs.pages import ROOT
from tests.support.outside.postgres import running_postgres
from tests.support.waiting import wait_until

FOLDER = ROOT / "examples/postgres_changes"


def test_orders_are_priced_by_the_table_as_it_changes(gazette_harness, monkeypatch):
    with running_postgres() as server, server.connect(autocommit=True) as connection:
        connection.execute((FOLDER / "shop.sql").read_text())
        monkeypatch.setenv("DATABASE_URL", server.dsn())
        app = runpy.run_path(str(FOLDER / "app.py"))
        harness = gazette_harness([app["products_in"], app["Billing"]])

        def wait_for(sku, price):
            def has_come():
                harness.poll()
                return harness.query(app["Billing"].price, sku=sku) == [price]

            wait_until(has_come)

        wait_for("pot", Decimal("24.00"))
        connection.execute("UPDATE products SET price = 5 WHERE sku = 'tea'")
        connection.execute("DELETE FROM products WHERE sku = 'pot'")
        wait_for("pot", None)
        harness.feed(app["orders"], [app["Order"]("tea", 2), app["Order"]("pot", 1)])
        assert harness.read(app["invoices"]) == [app["Invoice"]("Green tea", Decimal("10.00"))]
        assert len(harness.dead_letters()) == 1
