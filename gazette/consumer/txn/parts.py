"""Opens a primary's store, and builds on it all that the processor works with."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping

from gazette.consumer.callbacks import is_async
from gazette.consumer.dead_letters.delivery import DeadLettering
from gazette.consumer.deaths.guard import Guard
from gazette.consumer.handlers.hooks import Hooks, Venue
from gazette.consumer.handlers.life import Life
from gazette.consumer.handlers.timers import TimerWaves
from gazette.consumer.ownership.audit import Audit
from gazette.consumer.ownership.consent import Consent
from gazette.consumer.ownership.division import Division
from gazette.consumer.ownership.sifting import Sifter
from gazette.consumer.setup.assumptions import Assumptions
from gazette.consumer.setup.wiring import Wiring
from gazette.consumer.shard import Shard
from gazette.consumer.timers.layer import Sources
from gazette.consumer.timers.scheduler import Scheduler
from gazette.consumer.txn.backlog import Backlog
from gazette.consumer.txn.lookup_feed import LookupFeed
from gazette.consumer.txn.outputs import Outputs
from gazette.consumer.txn.producer_pages import ProducerPages
from gazette.message.sequencing.sequencer import Sequencer
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.store.contract import Store
from gazette.store.undo import undo_log_of


class Parts:
    """What must be closed goes on the `stack`. Raises if the state does not fit the code."""

    def __init__(
        self,
        wiring: Wiring,
        shard: Shard,
        outputs: Outputs,
        min_offsets: Mapping[str, int],
        stack: contextlib.ExitStack,
        *,
        guard: Guard,
        venue: Venue,
        listening_since: Callable[[], int | None],
        has_backlog: Callable[[str], bool],
        paced: bool,
    ) -> None:
        self.guard = guard
        topics = self.topics = {journal: wiring.topic_for(journal) for journal in shard.sources}
        framings = {journal: topic.framing for journal, topic in topics.items()}
        if wiring.redrives is not None:
            framings[wiring.redrives.journals[0]] = wiring.redrives.framing
        application = self.application = wiring.factory()
        self.hooks = Hooks(application, venue, guard)
        self.life = Life(application, shard, self.hooks, stack)
        self.life.open_shared()

        division = self.division = Division(application, shard, [*topics.values()])
        opened = application.open_store(dataclasses.replace(shard, _owners=division.owners))
        store = self.hooks.finish_opening(opened, "open_store")
        if not isinstance(store, Store):
            raise TypeError(f"open_store must return a store, not {store!r}")
        stack.callback(store.close)
        self.store: Store = store
        restored = self.restored = store.restore()
        division.open(store, restored)

        pages = ProducerPages(store, shard.id)
        start = _skip_to(min_offsets, pages.restore(restored, framings))
        self.sequencer = Sequencer(framings, start, saver=pages)
        self.lookups = LookupFeed(wiring.lookups, store, restored, pages)
        self.sifter = Sifter(shard.key_range, topics)
        self.lettering: DeadLettering | None = None
        if (letters := wiring.dead_letters) is not None:
            self.lettering = DeadLettering(
                application, store, shard, outputs, letters, framings, self.sifter
            )

        sources = Sources(
            topics,
            listening_since(),
            has_backlog,
            shard.fqn,
            undo_log_of(store),
            self.lettering,
            division.is_split,
        )
        self.waves = None
        if is_async(application.on_timer):
            self.waves = TimerWaves(application.on_timer, self.hooks, store)
        fire = self.waves.fire if self.waves else None
        self.scheduler = Scheduler(application, store, shard.id, sources, division, fire)
        self.lookups.attach(self.scheduler.works)
        self.assumptions = Assumptions(wiring, shard, store, restored, self.scheduler)
        self.audit = Audit(division, self.scheduler, self.sifter, paced=paced)
        self.consent = Consent(division, store, self.scheduler, self.audit, topics)
        self.consent.check_opening()
        self.backlog = Backlog(store, shard.id, topics, min_offsets)


def _skip_to(min_offsets: Mapping[str, int], checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint, changed so that nothing below a source's minimum is read or read again."""
    moved = Checkpoint(sources=checkpoint.sources)
    for journal, floor in min_offsets.items():
        source = moved.sources[journal]
        source.read_through = max(source.read_through, floor)
        for producer in source.producers:
            if producer.state.begin >= 0:
                producer.state.begin = max(producer.state.begin, floor)
    return moved
