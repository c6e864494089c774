"""The applications of `make fraud`, with the real scoring service and no other server."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

import gazette
from examples.fraud import app, scoring
from examples.fraud.app import Alert, Merchant, Payment, Screen, Total, Totals
from tests.support.ports import free_port

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.fixture
def harness(gazette_harness, monkeypatch):
    loop, runner, port = asyncio.new_event_loop(), web.AppRunner(scoring.service()), free_port()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", port).start())
    (thread := threading.Thread(target=loop.run_forever)).start()
    monkeypatch.setattr(app, "SCORING_URL", f"http://127.0.0.1:{port}")
    try:
        yield gazette_harness([Screen, Totals])
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()


def at(minute):
    return NOON + timedelta(minutes=minute)


def test_alerts_and_totals_carry_on_through_a_restart_and_a_split(harness):
    cards = [f"card-{n}" for n in range(8)]

    def pay(minute, merchant):
        harness.feed(app.payments, [Payment(card, merchant, 60_000, at(minute)) for card in cards])

    harness.feed(app.merchants, [Merchant(1, "gambling"), Merchant(2, "grocery")])
    pay(0, 1)  # Each has a risk of 45 + 30.
    pay(5, 1)
    harness.restart()
    pay(6, 2)  # 1 + 30.
    assert harness.read(app.alerts) == []

    harness.split(application=Screen)
    harness.split(application=Totals)
    harness.feed(app.merchants, Merchant(2, "electronics"))
    pay(10, 2)  # 25 + 30, and the first is still in the window.
    pay(16, 2)

    found = sorted(harness.read(app.alerts), key=lambda alert: alert.card)
    assert found == [Alert(card, at(10), payments=4, risk=236) for card in cards]
    assert harness.query(Totals.total, merchant=1) == Total(16, 960_000, 8 * 150)
    assert harness.query(Totals.total, merchant=2) == Total(24, 1_440_000, 8 * 141)
    assert sum(harness.query(Totals.counted)) == 40


def test_a_payment_is_not_scored_before_its_merchant_arrives(harness):
    with pytest.raises(gazette.Unavailable, match="merchant 7 has not arrived"):
        harness.feed(app.payments, Payment("card", 7, 100, NOON))
