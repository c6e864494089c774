"""A cluster's epochs, seals and stamps in etcd, under a prefix that Go's brokers do not read."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import msgspec

from gazette.allocator.state import MemberId
from gazette.allocator.witness import evict_predecessor
from gazette.broker.epochs.batches import Batches
from gazette.broker.epochs.records import Epoch, Seal
from gazette.broker.scheme import JournalView
from gazette.errors import Unavailable
from gazette.etcd.mirror import Mirror
from gazette.etcd.operations import Check, Delete, KeyValue, ModRevisionIs, Put

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 5.0

Tail = Callable[[], Iterator[bytes]]  # Its iterator blocks.
_Value = TypeVar("_Value")


class Epochs:
    """What it shows may be a moment old, so every change is checked against etcd."""

    def __init__(self, view: JournalView, identity: MemberId) -> None:
        self._view = view
        self._identity = identity
        self.batches = Batches(view.etcd)
        self.stamps: dict[str, int] = {}  # By run.
        # By journal and token: the seals of this broker's leftovers, which need not cross etcd.
        self.own_seals: dict[str, dict[str, tuple[Seal, Tail]]] = {}
        self._prefix = f"/gazette/epochs-v1{view.root}#"
        self._mirror = Mirror(view.etcd, self._prefix, self._on_change)
        self._run_members: dict[str, MemberId] = {}
        self._epochs: dict[str, Epoch] = {}
        self._seals: dict[str, dict[str, Seal]] = {}  # By journal and key.
        self._observers: list[Callable[[str], None]] = []
        self.load, self.watch = self._mirror.load, self._mirror.watch

    def observe(self, callback: Callable[[str], None]) -> None:
        """Call back with each journal whose epoch or seals have changed."""
        self._observers.append(callback)

    def announce(self, journal: str) -> None:
        for observer in self._observers:
            observer(journal)

    def journals(self) -> set[str]:
        return self._epochs.keys() | self._seals.keys()

    def get(self, journal: str, created: int | None = None) -> Epoch | None:
        """With `created`, not that of an earlier journal of the same name."""
        epoch = self._epochs.get(journal)
        return epoch if epoch and created in (None, epoch.created) else None

    def seals(self, journal: str) -> Mapping[str, Seal]:
        return self._seals.get(journal, {})

    def unchanged(self, journal: str) -> ModRevisionIs:
        """A check that holds while the epoch is what get() shows now."""
        held = self._mirror.values.get(key := f"{self._prefix}journals/{journal}")
        return ModRevisionIs(key, held.mod_revision if held else 0)

    async def refresh(self, journal: str) -> None:
        """Wait until get() is as new as this call."""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not (await self.batches.txn([seen := self.unchanged(journal)])).succeeded:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(1):
                            while seen == self.unchanged(journal):
                                await self._mirror.next_change()
        except TimeoutError:
            raise Unavailable(f"etcd is slow to give the epoch of journal {journal}") from None

    async def replace(self, seen: ModRevisionIs, epoch: Epoch | None, *checks: Check) -> bool:
        """`seen` is from unchanged(). False if it or another check has failed."""
        op = Put(seen.key, msgspec.json.encode(epoch)) if epoch else Delete(seen.key)
        return (await self.batches.txn([seen, *checks], [op])).succeeded

    async def publish(self, journal: str, seal: Seal) -> None:
        # An old image of a disk has the same token, and must not overwrite the true seal.
        key = f"{self._prefix}seals/{journal}#{seal.token}#{seal.end}#{seal.stamp}"
        await self.batches.txn([], [Put(key, msgspec.json.encode(seal))])

    async def add_run(self, run: str) -> None:
        member = Put(f"{self._prefix}members/{run}", msgspec.json.encode(self._identity))
        await self.batches.txn([], [member, Put(f"{self._prefix}runs/{run}", b"0")])

    async def evict_runs(self, runs: Iterable[str], meanwhile: Callable[[], None]) -> None:
        """End the leases of those that are still members, unless they answer."""
        ids = {self._run_members.get(run) for run in runs}
        for member in [each for each in self._view.members.values() if each.id in ids]:
            await evict_predecessor(self._view.etcd, member, meanwhile)

    async def put_stamp(self, run: str, stamp: int) -> None:
        await self.batches.txn([], [Put(f"{self._prefix}runs/{run}", b"%d" % stamp)])

    async def forget_runs(self, runs: Sequence[str]) -> None:
        for run in runs:
            keys = (f"{self._prefix}{kind}/{run}" for kind in ("runs", "members"))
            await self.batches.txn([], [Delete(key) for key in keys])

    def _on_change(self, changes: Mapping[str, KeyValue | None]) -> None:
        touched: dict[str, None] = {}
        for key, held in changes.items():
            kind, _, name = key.removeprefix(self._prefix).partition("/")
            if kind == "runs":
                _update(self.stamps, name, held, int)
            elif kind == "members":
                _update(self._run_members, name, held, tuple[str, str])
            elif kind == "journals":
                _update(self._epochs, name, held, Epoch)
                touched[name] = None
            elif kind == "seals":
                journal = name.partition("#")[0]
                _update(seals := self._seals.setdefault(journal, {}), key, held, Seal)
                if not seals:
                    del self._seals[journal]
                touched[journal] = None
        for journal in touched:
            self.announce(journal)


def _update(
    values: dict[str, _Value], name: str, held: KeyValue | None, kind: type[_Value]
) -> None:
    values.pop(name, None)
    if held:
        try:
            values[name] = msgspec.json.decode(held.value, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            log.error("ignoring the value of etcd key %r: %s", held.key, error)
