"""Whether an application has said enough for its shard to be split, and whether that is true."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gazette.consumer.callbacks import Misuse
from gazette.errors import InvalidInput
from gazette.message.framing.base import Batch
from gazette.store.contract import Store

if TYPE_CHECKING:
    from gazette.consumer.ownership.audit import Audit
    from gazette.consumer.ownership.division import Division
    from gazette.consumer.timers.scheduler import Scheduler
    from gazette.message.frames import Frames
    from gazette.message.topic import Topic

_OWNER_KEY = """
    def owner_key(self, key):
        return key  # The topic's key of the messages whose handler uses this one.
"""
_ON_SPLIT = """
    def on_split(self, txn, owns):
        ...  # Delete from txn.store all that is kept for a key unless owns(key).
"""
_ON_SPLIT_SQL = """
    def on_split(self, txn, owns):
        txn.store.db.conn.create_function("owns", 1, owns)
"""
_DELETE = """        txn.store.db.execute('DELETE FROM "{}" WHERE NOT owns(<its key column>)')\n"""


class Consent:
    def __init__(
        self,
        division: Division,
        store: Store,
        scheduler: Scheduler,
        audit: Audit,
        topics: Mapping[str, Topic[Any]],
    ) -> None:
        self._topics = topics
        self._latest: dict[str, Frames] = {}
        self._division = division
        self._keys = division.keys
        self._store = store
        self._scheduler = scheduler
        self._audit = audit
        self._keyless = [topic.name for topic in division.topics if topic.key is None]
        self._keyed = division.keyed_store

    def note(self, frames: Frames) -> None:
        """The shard's own messages, as they are read."""
        if self._scheduler.followers and frames:
            self._latest[frames.journal] = frames

    def refusal(self, *, is_settled: bool) -> str | None:
        """Between transactions. If `is_settled`, all that has been read has been handled."""
        reason = (
            self._obstacle() or self._omission() or self._audit.finding or self._try_owner_key()
        )
        if is_settled and not reason:
            reason = self._unadded()
        return f"{self._keys.title} cannot be split: {reason}" if reason else None

    def check_opening(self) -> None:
        """A shard that has had its range from the start has nothing to divide."""
        division = self._division
        if reason := (division.is_new and self._obstacle()) or (
            division.inherits and self._omission()
        ):
            raise InvalidInput(f"{self._keys.title} cannot be split: {reason}")

    def _obstacle(self) -> str:
        store = self._store
        if not self._division.topics:
            return "it reads no topic"
        if not store._can_split or type(store).table is Store.table:
            return f"its {type(store).__name__.strip('_')} cannot be divided"
        return ""

    def _omission(self) -> str:
        store, title = self._store, type(self._store).__name__
        unowned = self._scheduler.needing_owners()
        rows = not (store.external or self._division.on_split or store._is_blank())
        if self._keyed is not None and rows and not self._keyless:
            unowned, rows = ["its store", *unowned], False
        if self._keyless and (unowned or self._scheduler.followers):
            return (
                f"{self._keyless[0]} has no key, so any message may need any of its state; "
                "publish to a topic with a key first"
            )
        lacks, lines = [], ""
        if unowned and self._keys.owner_key is None:
            lacks.append(f"which key of the topic owns each key of {', '.join(unowned)}")
            lines += _OWNER_KEY
        if rows and (tables := store._table_names()) != []:
            lacks.append(f"how to divide its {title}")
            lines += _ON_SPLIT_SQL + "".join(map(_DELETE.format, tables)) if tables else _ON_SPLIT
        if not lacks:
            return ""
        for name in ("owner_key", "on_split"):
            if f"def {name}" in lines and hasattr(type(self._division.application), name):
                lacks[-1] += f" (the {name} that it has does not have these parameters)"
        return f"it does not say {', or '.join(lacks)}. Add to the class:\n{lines}".rstrip()

    def _unadded(self) -> str:
        for journal, frames in self._latest.items():
            for batch in self._topics[journal].framing.decode(frames):
                if not isinstance(batch, Batch):
                    continue
                for work in self._scheduler.followers:
                    if reason := work.objection_to_split(batch):
                        return reason
        return ""

    def _try_owner_key(self) -> str:
        if self._keys.owner_key is None or self._keyless:
            return ""
        keys = [] if self._keyed is None else list(self._keyed._sample_keys())
        try:
            owners = {key: self._keys.owner_of(key) for key in keys + self._scheduler.sample_keys()}
        except Misuse as error:
            return str(error)
        if len(owners) > 1 and not any(owners.values()):
            return f"{self._keys.title}.owner_key returns None for every key that was tried"
        own, of_store = self._keys.range, self._division.owners
        is_unswept = self._keyed is not None and of_store is not None and of_store.hides
        for key, owner in () if is_unswept else owners.items():
            if not own.holds(owner):
                return f"{self._keys.describe(key)}, which this shard has never had"
        return ""
