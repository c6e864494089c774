"""Private copies of shards' stores, opened without the application's `open_store`.

That might connect to a database, and take its fence from the primary.
"""

import contextlib
import shutil
import sqlite3
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gazette.allocator.view import ClusterView
from gazette.consumer.backfill.run import BackfillConfig
from gazette.consumer.losses.record import Accepted
from gazette.consumer.ownership.division import Division
from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.setup.provision import etcd_root
from gazette.consumer.setup.ranges import range_of, root_of
from gazette.consumer.setup.scheme import ShardScheme, ShardView, recovery_log_of
from gazette.consumer.setup.wiring import AnyApplication
from gazette.consumer.shard import Shard
from gazette.errors import InvalidInput, NotFound, Unavailable
from gazette.etcd.client import EtcdClient
from gazette.journal.client import JournalClient
from gazette.message.ranges import KeyRange
from gazette.protocol.consumer_pb2 import Checkpoint, ShardSpec
from gazette.recoverylog.player import Player
from gazette.store.checks import decode_checkpoint
from gazette.store.contract import Store, Table
from gazette.store.jsonfile.store import JSONFileStore
from gazette.store.sql.store import MARKER
from gazette.store.sqlite.capture import DATABASE
from gazette.store.sqlite.guard import GuardedConnection
from gazette.store.sqlite.table import SQLiteTable

_PATIENCE_SECONDS = 60.0


@dataclass(frozen=True)
class Share:
    """The keys that a shard had when the read began. It may have been split since."""

    root: str
    keys: KeyRange


@dataclass(frozen=True)
class Cluster:
    name: str
    """Of the application."""
    config: BackfillConfig

    async def shares(self, scratch: Path) -> list[Share]:
        """The first has committed something."""
        async with self._open() as (view, client):
            specs = [item.spec for _, item in sorted(view.items.items())]
            if not specs:
                raise NotFound(
                    f"the application {self.name} has no shards in etcd at {self.config.etcd}"
                )
            for spec in filter(recovery_log_of, specs):
                if (await StoredHints(view.etcd, spec).best()).live_nodes:
                    break
                await _play(view, client, spec, scratch / "copy")  # Without hints, it is short.
                if any((scratch / "copy").iterdir()):
                    break
            else:
                raise InvalidInput(
                    f"the recovery logs of {self.name} hold no state: it has yet to commit, or it "
                    "has a SQLStore, whose tables are read from their own database"
                )
        specs.sort(key=lambda each: each is not spec)
        return [Share(root_of(each), range_of(each)) for each in specs]

    async def copy(self, share: Share, scratch: Path) -> list[Shard]:
        """Of the shards that have the share's keys now."""
        while True:
            async with self._open() as (view, client):
                specs, copies = _holders(view, share), list[Shard]()
                for spec in specs:
                    await _play(view, client, spec, folder := scratch / str(len(copies)))
                    sources = tuple(source.journal for source in spec.sources)
                    fqn = view.item_key(spec.id)
                    copies.append(Shard(spec.id, fqn, sources, folder, None, range_of(spec)))
            async with self._open() as (view, _):
                if list(map(range_of, _holders(view, share))) == list(map(range_of, specs)):
                    return copies

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[tuple[ShardView, JournalClient]]:
        config = self.config
        async with (
            EtcdClient(config.etcd.split(","), security=config.etcd_security) as etcd,
            JournalClient(
                config.broker,
                security=config.security,
                patience=_PATIENCE_SECONDS,
                direct_reads=config.direct_reads,
                file_root=config.file_root if config.direct_reads else None,
            ) as client,
        ):
            view = ClusterView(etcd, etcd_root(self.name), ShardScheme())
            await view.load()
            yield view, client


def _holders(view: ShardView, share: Share) -> list[ShardSpec]:
    specs = [item.spec for _, item in sorted(view.items.items())]
    found = [s for s in specs if root_of(s) == share.root and share.keys.covers(range_of(s))]
    if sum(range_of(spec).share for spec in found) != share.keys.share:
        raise NotFound(f"shard {share.keys.shard_id(share.root)} has been deleted during the read")
    return found


async def _play(view: ShardView, client: JournalClient, spec: ShardSpec, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    hints = await StoredHints(view.etcd, spec).best()
    accepted = await Accepted.load_for(view, spec.id, client, [hints.log])
    await Player(client, hints, folder, accepted.of(hints.log)).play_to_head()


class SQLiteCopy(Store):
    """A `SQLiteStore` would want the application's migrations."""

    def __init__(self, shard: Shard) -> None:
        self.path = shard.directory / DATABASE[1:]
        self._where = f"the SQLite store of shard {shard.id!r}"
        self._connection = sqlite3.connect(self.path, factory=GuardedConnection)

    def restore(self) -> Checkpoint:
        return decode_checkpoint(self._where, SQLiteTable(self._connection, "").get(b"checkpoint"))

    def commit(self, checkpoint: Checkpoint) -> None:
        raise InvalidInput(f"a copy of {self._where} is only read")

    def table(self, name: str) -> Table:
        return SQLiteTable(self._connection, f"/{name}")

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def close(self) -> None:
        self._connection.close()


@contextlib.contextmanager
def opened(application: AnyApplication, shard: Shard) -> Iterator[tuple[Store, Division]]:
    """The store shows only the shard's own keys, and so does a table that the division divides."""
    division = Division(application, shard, application.sources)
    with contextlib.closing(_store_in(shard)) as store:
        division.open(store, store.restore())
        if division.inherits and division.on_split is not None:
            raise Unavailable(
                "it has been split, and still has the other half's rows, as its "
                "on_split has yet to commit; read again once its consumer has run"
            )
        yield store, division


def _store_in(shard: Shard) -> Store:
    files = {path.name for path in shard.directory.iterdir()}
    if "CURRENT" in files:
        from rocksdict import Options, Rdict

        from gazette.store.rocksdb.store import RocksDBStore

        families = Rdict.list_cf(str(shard.directory), Options(raw_mode=True))
        return RocksDBStore(shard, families=families)
    if DATABASE[1:] in files:
        return SQLiteCopy(shard)
    if files & {"state.json", "next.json"}:
        return JSONFileStore(shard, type=Any)
    if MARKER[1:] in files:
        raise InvalidInput("it has a SQLStore, whose tables are read from their own database")
    raise InvalidInput(
        f"it has a store of its own kind, with files such as {min(files)!r}; "
        "read_state reads a RocksDBStore, a SQLiteStore, and a State in a JSONFileStore"
    )
