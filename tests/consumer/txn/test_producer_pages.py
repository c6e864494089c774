"""Checkpoints of very many producers, in every kind of store."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gazette
from gazette.consumer.txn import producer_pages
from gazette.consumer.txn.producer_pages import MAX_INLINE, TABLE, ProducerPages
from gazette.errors import DataError
from gazette.message.sequencing.sequencer import Sequencer
from gazette.message.uuids import ACK, CONTINUE, OUTSIDE, RETIRED
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.store import JSONFileStore
from gazette.store.jsonfile.tables import MemoryTables
from gazette.store.undo import UndoLog
from gazette.testing import Harness
from tests.message.helpers import FRAMING, JOURNAL, Reader, numbered
from tests.message.test_producers import NOON, hourly, skewed_histories
from tests.message.test_sequencer_model import histories, model
from tests.store.test_contract import EMBEDDED, driver, only, primaries  # noqa: F401
from tests.support.outside.postgres import postgres  # noqa: F401


class MemoryStore:
    def __init__(self):
        self.table = MemoryTables(UndoLog(), 0).by_name.__getitem__
        self.checkpoint = Checkpoint()

    def restore(self):
        return self.checkpoint

    def begin(self):
        pass

    def commit(self, checkpoint):
        self.checkpoint = checkpoint


class Shard(Reader):
    """A reader that commits to a store, and restarts from the one that `open_store` gives."""

    def __init__(self, events, open_store, **options):
        super().__init__(b"".join(numbered(events)), **options)
        self.open_store = open_store
        self.recover()

    def recover(self):
        self.store = self.open_store()
        pages = ProducerPages(self.store, "a-shard")
        self.restored = pages.restore(self.store.restore(), [JOURNAL])
        self.sequencer = Sequencer({JOURNAL: FRAMING}, self.restored, saver=pages)

    def commit(self):
        self.store.begin()
        self.store.commit(checkpoint := self.sequencer.checkpoint())
        return checkpoint

    def restart(self):
        self.commit()
        if self.steps % 2:
            self.recover()

    def append(self, events):
        """Returns how many of the events were delivered."""
        self.content += b"".join(numbered(events))
        self.pieces.clear()
        return len(self.run().begins)


def in_memory(events, **options):
    store = MemoryStore()
    return Shard(events, lambda: store, **options).run()


def clients(count):
    rng = random.Random(0)
    return [(rng.getrandbits(48), NOON + n, OUTSIDE) for n in range(count)]


@given(
    histories | skewed_histories,
    st.integers(70, 2000),
    st.sampled_from([None, 2]),
    st.sets(st.integers(1, 30) | st.integers(1, 300), max_size=20),
)
def test_pages_change_nothing_that_is_delivered_or_remembered(events, chunk, limit, restarts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(producer_pages, "MAX_INLINE", 3)
        patch.setattr(producer_pages, "PAGE_SIZE", 2)
        shard = in_memory(events, chunk=chunk, limit=limit, restarts=restarts)
        states = shard.sequencer._sources[JOURNAL].states
        shard.commit()
        shard.recover()

    assert shard.numbers == model(events)[0]
    assert [
        (int.from_bytes(entry.id), entry.state.last_ack, entry.state.begin)
        for entry in shard.restored.sources[JOURNAL].producers
    ] == [(producer, state.last_ack, state.begin) for producer, state in states.items()]


def test_duplicates_and_open_transactions_are_known_after_a_fail_over(primaries):  # noqa: F811
    events = [(1, NOON, CONTINUE), *clients(1000)]
    shard = Shard(events, primaries.next).run()
    shard.commit()
    shard.store.close()
    shard.recover()

    assert shard.append(events[1:]) == 0
    assert shard.append([(1, NOON + 1, ACK)]) == 1


@only(EMBEDDED)
def test_a_commit_records_what_changed_and_not_every_producer(primaries):  # noqa: F811
    events = clients(10_000)
    shard = Shard(events, primaries.next).run()
    shard.commit()

    for producer, clock, flags in events[::1000]:
        before = len(primaries.log.content)
        assert shard.append([(producer, clock + 1, flags)]) == 1
        shard.commit()
        assert len(primaries.log.content) - before < 50_000


def test_an_application_drops_the_retries_of_many_clients_after_a_restart():
    topic = gazette.Topic("visits", dict, partitions=1)

    class Count(gazette.Application):
        name = "count"
        sources = (topic,)

        def open_store(self, shard):
            return JSONFileStore(shard, {"n": 0})

        def consume(self, txn, message):
            txn.store.state["n"] += 1

    with Harness(Count) as harness:
        harness.feed_raw(topic, b"".join(numbered(clients(1000))))
        harness.restart()
        harness.feed_raw(topic, b"".join(numbered(clients(1001))))

        assert harness.store().state == {"n": 1001}
        assert harness.store().table(TABLE).scan(b"\1", None)


def test_a_shard_with_few_producers_has_a_plain_checkpoint_and_no_table():
    shard = in_memory(clients(MAX_INLINE))

    assert shard.commit() == Reader(shard.content).run().sequencer.checkpoint()
    assert shard.store.table(TABLE).scan(b"", None) == []


def test_a_plain_checkpoint_of_many_producers_opens_and_is_paged():
    events, store = clients(1000), MemoryStore()
    store.commit(Reader(b"".join(numbered(events))).run().sequencer.checkpoint())
    store.checkpoint.sources[JOURNAL].producers.sort(key=lambda entry: entry.id)
    shard = Shard(events, lambda: store)

    assert len(shard.commit().sources[JOURNAL].producers) < MAX_INLINE
    shard.recover()
    assert shard.append(events) == 0


def test_a_reader_that_knows_no_pages_refuses_the_checkpoint():
    with pytest.raises(DataError, match="damaged"):
        Sequencer({JOURNAL: FRAMING}, in_memory(clients(1000)).commit())


def test_the_pages_go_with_their_producers():
    events = clients(1000)
    shard = in_memory(events)
    shard.commit()
    shard.append([(producer, RETIRED, ACK) for producer, _, _ in events[:500]])
    for event in hourly(200):
        shard.append([event])

    Sequencer({JOURNAL: FRAMING}, shard.commit())
    assert shard.store.table(TABLE).scan(b"\1", None) == []


def test_a_missing_page_is_refused():
    shard = in_memory(clients(1000))
    shard.commit()
    table = shard.store.table(TABLE)
    table.delete(table.scan(b"\1", None)[3][0])

    with pytest.raises(DataError, match=r"counts on 960 producers .* which holds 928"):
        shard.recover()


def test_pages_that_outlive_their_checkpoint_count_for_nothing():
    shard = in_memory(clients(1000))
    shard.commit()
    shard.store.commit(Checkpoint())
    shard.content = b""
    shard.recover()

    assert shard.append(clients(300)) == 300
    shard.commit()
    shard.recover()
    assert len(shard.restored.sources[JOURNAL].producers) == 300


def test_a_journal_that_is_no_source_for_a_while_keeps_its_pages():
    shard = in_memory(clients(1000))
    pages = ProducerPages(shard.store, "a-shard")
    without = Sequencer({}, pages.restore(shard.commit(), []), saver=pages)
    shard.store.commit(without.checkpoint())
    shard.recover()

    assert shard.append(clients(1000)) == 0
