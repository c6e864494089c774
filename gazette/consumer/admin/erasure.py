"""Resets or deletes an application that has stopped.

A key under its root keeps consumers out from the first step to the last. The steps go from the
database, through the journals, to etcd, as each is found through the next. So a second run
finishes what the first has left.
"""

import asyncio
import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gazette.consumer.admin.inventory import Installed, readers_of
from gazette.consumer.dead_letters.records import DeadLetter, Redrive
from gazette.consumer.setup import keys
from gazette.consumer.setup.ranges import range_of
from gazette.consumer.setup.scheme import recovery_log_of
from gazette.consumer.setup.specs import is_unedited, with_range
from gazette.errors import Conflict, GazetteError, InvalidInput
from gazette.etcd.operations import (
    MAX_TXN_OPS,
    Delete,
    KeyValue,
    ModRevisionIs,
    NoPutAfter,
    Op,
    Put,
)
from gazette.journal.client import JournalClient
from gazette.journal.deletion import Deleter, Doomed
from gazette.message.lifecycle import journals_to_delete
from gazette.message.ranges import WHOLE
from gazette.protocol.recoverylog_pb2 import RecordedOp
from gazette.store.sql.schema import forget_shards
from gazette.store.sql.session import Session
from gazette.store.sql.store import MARKER

Connect = Callable[[], Any]

_HINT = re.compile(r"primary|backup\.\d+|in-store-v1")
_SAMPLED_LOGS = 8
_SAMPLED_BYTES = 64 << 10


@dataclass
class Erasure:
    """Call `prepare`, which changes nothing, and then `carry_out`."""

    application: Installed
    deleter: Deleter
    is_reset: bool
    """A reset keeps the specs that an operator wrote, and the application's place in its chain."""
    connect: Connect | None = None
    journals: list[Doomed] = field(default_factory=list)
    keys: list[KeyValue] = field(default_factory=list)
    sql_rows: int = 0
    objections: list[str] = field(default_factory=list)
    """Reasons not to go on, which an operator may overrule."""

    @property
    def kept_shards(self) -> list[str]:
        """Splits go with the state, so of a shard's halves only the first is kept, made whole."""
        items = self.application.view.items if self.is_reset else {}
        specs = (items[id].spec for id in sorted(items))
        return [spec.id for spec in specs if not (is_unedited(spec) or range_of(spec).begin)]

    async def prepare(self, applications: Sequence[Installed]) -> None:
        application, name = self.application, self.application.name
        if consumers := application.consumers:
            raise Conflict(
                f"{name} is running, on {', '.join(consumers)}; stop its consumers first. Under "
                "`gazette dev`, start that again without the application, or with --reset to "
                "delete the topics too. A consumer that was killed counts until its lease ends"
            )
        if application.state == "backfilling":
            self.objections.append(f"a backfill of {name} is running, or was killed")
        self.keys = await self._find_keys()
        self.journals = await self._find_logs()
        await self._look_at_database()
        for topic in (DeadLetter.topic(name).name, Redrive.topic(name).name):
            self.journals += await journals_to_delete(self.deleter, topic, is_likely=False)
            self.objections += [
                f"{reader.name} reads {topic}, and would miss new letters; reset that first"
                for reader in readers_of(topic, applications)
                if reader.name != name
            ]

    async def carry_out(self, advance: Callable[[int], None]) -> None:
        view, name = self.application.view, self.application.name
        marker = f"{view.root}/{keys.ERASING}"
        begun = await view.etcd.txn(
            [NoPutAfter(f"{view.root}/", view.revision)], [Put(marker, b"")]
        )
        if not begun.succeeded:
            raise Conflict(f"{name} has just started, or somebody else is resetting it")
        if self.connect:
            await asyncio.to_thread(self._clear_database, self.connect, commit=True)
        kept_logs = [recovery_log_of(view.items[id].spec) or "" for id in self.kept_shards]
        await self.deleter.delete(self.journals, advance, made_anew=kept_logs)
        writes: list[Op] = [Delete(each.key) for each in await self._find_keys()]
        for item in (view.items[id] for id in self.kept_shards):
            if not range_of(item.spec).is_whole:
                whole = with_range(name, item.spec, item.id, WHOLE)
                writes.append(Put(item.key, whole.SerializeToString()))
        writes.append(Delete(marker))
        for start in range(0, len(writes), MAX_TXN_OPS):
            batch = writes[start : start + MAX_TXN_OPS]
            if not (await view.etcd.txn([ModRevisionIs(marker, begun.revision)], batch)).succeeded:
                raise Conflict(f"another command has taken over the reset of {name}")

    async def _find_keys(self) -> list[KeyValue]:
        """The specs come after the hints, which they lead to."""
        view, name = self.application.view, self.application.name
        found: list[KeyValue] = []
        for spec in (item.spec for item in view.items.values()):
            if spec.hint_prefix not in ("", keys.hints_stem(name)):
                hints = await view.etcd.get_prefix(stem := f"{spec.hint_prefix}/{spec.id}.")
                found += [each for each in hints if _HINT.fullmatch(each.key.removeprefix(stem))]
        for prefix in keys.prefixes_of(name):
            found += await view.etcd.get_prefix(prefix)
        if not self.is_reset and (outputs := await view.etcd.get(keys.OUTPUTS + name)):
            found.append(outputs)
        kept = {f"{view.root}/{keys.ERASING}", *map(view.item_key, self.kept_shards)}
        return list({each.key: each for each in found if each.key not in kept}.values())

    async def _find_logs(self) -> list[Doomed]:
        """Also those whose shards' specs have been deleted."""
        name, items = self.application.name, self.application.view.items
        own = f"recovery/{name}"
        patterns = {own: ["(?!part-)[^/]+"]}  # A topic may have the folder's name.
        for log in filter(None, (recovery_log_of(item.spec) for item in items.values())):
            folder, _, last = log.rpartition("/")
            patterns.setdefault(folder, []).append(re.escape(last))
        return [
            log
            for folder, names in patterns.items()
            for log in await self.deleter.find(folder, "|".join(names))
        ]

    async def _look_at_database(self) -> None:
        name, is_resumed = self.application.name, self.application.has(keys.ERASING)
        if self.connect:
            self.sql_rows = await asyncio.to_thread(
                self._clear_database, self.connect, commit=False
            )
            if not (self.sql_rows or is_resumed):
                self.objections.append(f"the database of --sql has no checkpoint of {name}")
        elif await self._has_remote_state():
            self.objections.append(
                f"{name} keeps its offsets in a database, from which it would carry on; pass "
                "--sql MODULE:FUNCTION, naming the function that connects to it"
            )
        elif await self._has_file(keys.SINK_MARKER):
            self.objections.append(
                f"{name} is a sink, and would carry on from the checkpoints that the other system "
                "keeps; delete those first, which this command can neither do nor check"
            )

    async def _has_remote_state(self) -> bool:
        specs = (item.spec for item in self.application.view.items.values())
        return not all(map(recovery_log_of, specs)) or await self._has_file(MARKER)

    async def _has_file(self, marker: str) -> bool:
        if any(b'"%s"' % marker.encode() in each.value for each in self.keys):
            return True
        logs = [log.name for log in self.journals if log.listed and log.size][:_SAMPLED_LOGS]
        client = self.deleter.client
        return any(await asyncio.gather(*(_has_marker(client, log, marker) for log in logs)))

    def _clear_database(self, connect: Connect, *, commit: bool) -> int:
        view, where = self.application.view, "the database of --sql"
        try:
            with contextlib.closing(Session(where, connect, view.root, 0)) as session:
                rows = forget_shards(session, view.item_key(""))
                session.commit() if commit else session.rollback()
        except GazetteError:
            raise
        except Exception as error:  # Each driver has errors of its own.
            raise InvalidInput(f"cannot clear {where}: {error}") from error
        return rows


async def _has_marker(client: JournalClient, log: str, marker: str) -> bool:
    """A shard writes it with its first commit, and may have stopped before its next hints."""
    opening = b""
    with contextlib.suppress(GazetteError):  # A log that is lost is a reason to reset.
        async with contextlib.aclosing(client.read(log)) as chunks:
            while len(opening) < _SAMPLED_BYTES and (chunk := await anext(chunks, None)):
                opening += chunk.data
    return RecordedOp(create=RecordedOp.Create(path=marker)).SerializeToString() in opening
