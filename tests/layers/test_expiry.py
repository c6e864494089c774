import pytest

import gazette
from gazette.store import RocksDBStore, SQLiteStore
from tests.layers.helpers import LATE, LEFT, SECOND, Event


def expiring(store_class, **options):
    class Expiring(gazette.Application):
        name = "expiring"
        sources = (LEFT,)
        outputs = (LATE,)
        expiry = gazette.Expiry("keys", after=10 * SECOND, **options)

        def open_store(self, shard):
            return store_class(shard)

        def consume(self, txn, event):
            if store_class is RocksDBStore:
                txn.store[event.key] = event.id
            self.expiry.touch(txn, event.key)
            if event.id < 0:
                self.expiry.cancel(txn, event.key)
            if event.at:
                txn.set_timer(event.key, txn.now + event.at * SECOND)

        def on_timer(self, txn, key):
            txn.publish(LATE, Event(key, 0, 1))

    return Expiring


def test_a_key_expires_after_its_last_touch(gazette_harness):
    harness = gazette_harness(expiring(RocksDBStore))
    harness.feed(LEFT, [Event("once", 0), Event("twice", 0), Event("kept", 0, -1)])
    harness.advance(9 * SECOND)
    harness.feed(LEFT, Event("twice", 0))
    harness.advance(SECOND)
    assert set(harness.store()) == {"twice", "kept"}
    harness.advance(9 * SECOND)
    assert set(harness.store()) == {"kept"}


def test_expiry_and_the_users_timer_of_one_key_both_fire(gazette_harness, store_class):
    def expired(txn, key):
        txn.publish(LATE, Event(key, 0, 2))

    harness = gazette_harness(expiring(store_class, on_expire=expired))
    harness.feed(LEFT, Event("a", 5))
    harness.advance(60 * SECOND)
    assert harness.read(LATE) == [Event("a", 0, 1), Event("a", 0, 2)]
    harness.check_crashes()


def test_expiry_on_a_store_that_is_no_mapping_needs_a_handler(gazette_harness):
    with pytest.raises(gazette.InvalidInput, match="from a SQLiteStore; give it on_expire"):
        gazette_harness(expiring(SQLiteStore)).feed(LEFT, Event("a", 0))


def test_keys_that_share_a_row_share_a_period(gazette_harness):
    class Spelt(expiring(RocksDBStore)):
        def consume(self, txn, event):
            key = ["7", 7][event.id]
            txn.store[key] = 1
            self.expiry.touch(txn, key)

    harness = gazette_harness(Spelt)
    for number in (0, 1):
        harness.feed(LEFT, Event("a", 0, number))
        harness.advance(9 * SECOND)
    assert "7" in harness.store()


def test_periods_that_the_first_release_began_carry_on(gazette_harness):
    # As that release left them after touching two keys, at the time that a harness starts with.
    rows = [
        (b"\x00format", b"expiry 1"),
        (b"ka", b"\x80\x06\xba\x16\x94\xdf\xb6\x80"),
        (b"kb", b"\x80\x06\xba\x16\x94\xdf\xb6\x80"),
        (b"t\x80\x06\xba\x16\x94\xdf\xb6\x80a", b""),
        (b"t\x80\x06\xba\x16\x94\xdf\xb6\x80b", b""),
    ]

    class Old(expiring(RocksDBStore)):
        expiry = None

        def consume(self, txn, event):
            txn.store["a"] = txn.store["b"] = 1
            for row in rows:
                txn.store.table("layer.keys").put(*row)

    harness = gazette_harness(Old)
    harness.feed(LEFT, Event("a", 0))
    harness.restart(expiring(RocksDBStore))
    harness.advance(9 * SECOND)
    harness.feed(LEFT, Event("b", 0))
    assert set(harness.store()) == {"a", "b"}
    harness.advance(SECOND)
    assert set(harness.store()) == {"b"}
    harness.advance(9 * SECOND)
    assert set(harness.store()) == set()
