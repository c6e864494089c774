"""Whether an application has said enough for its shard to be split, and whether that is true."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gazette.consumer.callbacks import Misuse
from gazette.consumer.handlers.life import caller_of
from gazette.errors import InvalidInput
from gazette.message.ranges import key_hash
from gazette.message.values import text_bytes
from gazette.store.contract import Store

if TYPE_CHECKING:
    from gazette.consumer.ownership.division import Division
    from gazette.consumer.ownership.sifting import Sifter
    from gazette.consumer.timers.scheduler import Scheduler
    from gazette.message.frames import Frames

_AUDIT_SECONDS = 5.0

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
    """Any state must be divided by something. `audit` looks for proof that `owner_key` is wrong.

    After the split a wrong one fails the shard, but by then the sweep has gone by it.
    """

    def __init__(
        self, division: Division, store: Store, scheduler: Scheduler, sifter: Sifter, *, paced: bool
    ) -> None:
        self._division = division
        self._keys = division.keys
        self._store = store
        self._scheduler = scheduler
        self._sifter = sifter
        self._keyless = [topic.name for topic in division.topics if topic.key is None]
        self._keyed = division.keyed_store
        self._pause = _AUDIT_SECONDS if paced else 0.0
        self._audit_at = 0.0
        self._finding = ""
        # One that the class calls itself may have another purpose, so it is not called unasked.
        self.audits = not (
            self._keys.owner_key is None
            or self._keyless
            or caller_of(type(division.application), "owner_key")
        )

    def refusal(self) -> str | None:
        """Between transactions."""
        reason = self._obstacle() or self._omission() or self._finding or self._try_owner_key()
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

    @property
    def is_audit_due(self) -> bool:
        return time.monotonic() >= self._audit_at

    @contextlib.contextmanager
    def audit(self, frames: Frames) -> Iterator[None]:
        """Around the handling of some messages, which may write only what their keys own."""
        before = self._written()
        yield
        self._audit_at = time.monotonic() + self._pause
        if written := self._written() - before:
            hashes = self._sifter.hashes_of(frames)
            try:
                for key in sorted(map(text_bytes, written)):
                    if key_hash(self._keys.owner_of(key)) not in hashes:
                        raise Misuse(
                            f"{self._keys.describe(key)}, but it was written for a message of "
                            f"another key, in {frames.journal} between the offsets "
                            f"{frames.begins.min()} and {frames.ends.max()}. What messages of "
                            "several keys share cannot be split"
                        )
            except Exception as error:  # It does no harm until the shard is split.
                self._finding, self.audits = str(error), False

    def _written(self) -> set[str | bytes]:
        own = () if self._keyed is None else self._keyed._changed_keys()
        return {*own, *self._scheduler.changed_keys()}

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
        own = self._keys.range
        for key, owner in () if self._division.is_sweeping else owners.items():
            if not own.holds(owner):
                return f"{self._keys.describe(key)}, which this shard has never had"
        return ""
