"""A shard's state as one JSON value."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from gazette.errors import DataError, InvalidInput
from gazette.message.keys import key_bytes
from gazette.message.names import with_all_names
from gazette.protocol import consumer_pb2 as cpb
from gazette.store.checks import check_holes, check_kind
from gazette.store.contract import Store, StoreShard, Table
from gazette.store.encoding import from_plain, to_plain
from gazette.store.jsonfile.layout import decode_file, encode_file
from gazette.store.jsonfile.snapshot import Snapshot
from gazette.store.jsonfile.tables import MemoryTables
from gazette.store.owners import Keyed, Owners
from gazette.store.sizes import Sizes
from gazette.store.undo import UndoLog

_STATE = "/state.json"
_NEXT = "/next.json"


class JSONFileStore(Store, Keyed):
    """Keeps `state` in memory, and records all of it at each commit. For small states.

    `state` starts as `initial`, or an empty dict. It is recovered as `type`, which defaults to the
    type of `initial`, and must come back from JSON equal to what it was.
    """

    _is_small = True

    def __init__(
        self,
        shard: StoreShard,
        initial: Any = None,
        *,
        type: Any = None,
        sizes: Sizes | None = None,
    ) -> None:
        self._where = f"the JSON store of shard {shard.id!r}"
        self._recorder = shard.recorder
        initial = {} if initial is None else initial
        self._decode = msgspec.json.Decoder(
            with_all_names(type or initial.__class__), dec_hook=from_plain
        ).decode
        self._undo = UndoLog()
        self._tables = MemoryTables(self._undo, (sizes or Sizes()).rebase_bytes)
        self._checkpoint = cpb.Checkpoint()
        self._checked = b""
        self._owners: Owners | None = None
        self._own_keys: set[object] = set()
        self.state: Any = initial
        # Go records its first commit's file before it gives it its name.
        if shard.recorder is None or shard.recorder.size(_NEXT) is None:
            check_kind(self._where, shard, _STATE)
        else:
            check_holes(self._where, shard.recorder.unwritten())
        encoded = self._blank = self._encode_checked()
        try:
            if (path := shard.directory / _STATE[1:]).exists():
                encoded, self._checkpoint = decode_file(path.read_bytes())
            self.state = self._decode(encoded)  # A copy, as shards may share `initial`.
        except (ValueError, msgspec.DecodeError) as error:
            raise DataError(
                f"{self._where} cannot read {_STATE}: {error}; "
                "if the state's type has changed, give the new fields defaults"
            ) from error
        self._tables.load(self._where, shard.directory)

    def restore(self) -> cpb.Checkpoint:
        return self._checkpoint

    def commit(self, checkpoint: cpb.Checkpoint) -> None:
        if self._owners is not None and isinstance(self.state, dict):
            for key in self.state.keys() - self._own_keys:
                self._owners.check(_bytes_of(key))
            self._own_keys = set(self.state)
        content = encode_file(self._encode_checked(), checkpoint)
        if (recorder := self._recorder) is None:
            self._tables.commit(None)
            return
        # Nothing is written locally: the next primary reads the log's files, never ours.
        with recorder.atomic():
            self._tables.commit(recorder)
            recorder.create(_NEXT)
            recorder.write(_NEXT, 0, content)
            recorder.rename(_NEXT, _STATE)

    def table(self, name: str) -> Table:
        return self._tables.by_name[name]

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        state, before = self.state, Snapshot(self.state)
        with self._undo.savepoint():
            self._undo.add(lambda: self._put_back(state, before))
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self.savepoint():
            before = self._encode_checked()
            yield
            if self._encode() != before:
                raise InvalidInput(f"a query changed {self._where}: queries are read-only")

    def close(self) -> None:
        pass

    def _is_blank(self) -> bool:
        return self._encode() == self._blank

    @property
    def _has_keys(self) -> bool:
        return isinstance(self.state, dict)

    def _keep_to(self, owners: Owners) -> None:
        if owners.hides:
            for key in [key for key in self.state if not owners.holds(_bytes_of(key))]:
                del self.state[key]
        self._owners, self._own_keys = owners, set(self.state)

    def _sweep(self, cursor: bytes, rows: int) -> None:
        """They have all gone already."""

    def _sample_keys(self) -> Iterable[bytes]:
        return map(_bytes_of, self.state if self._has_keys else ())

    def _changed_keys(self) -> Collection[str | bytes]:
        return list(self._sample_keys())

    def _encode(self) -> bytes:
        try:
            return msgspec.json.encode(self.state, enc_hook=to_plain)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InvalidInput(f"{self._where} cannot encode its state: {error}") from error

    def _encode_checked(self) -> bytes:
        """Otherwise results would depend on whether a fail-over had happened."""
        if (encoded := self._encode()) != self._checked:
            try:
                problem = "" if self._decode(encoded) == self.state else "it would differ"
            except msgspec.DecodeError as error:
                problem = str(error)
            if problem:
                raise InvalidInput(
                    f"{self._where} could not recover its state from JSON: {problem}; for tuples, "
                    "sets, classes or keys that are not str, pass a type, as in dict[int, set]"
                )
            self._checked = encoded
        return encoded

    def _put_back(self, state: Any, snapshot: Snapshot) -> None:
        snapshot.put_back()
        self.state = state


def _bytes_of(key: object) -> bytes:
    """JSON takes some keys that a topic does not, such as floats."""
    try:
        return key_bytes(key)
    except InvalidInput:
        return str(key).encode(errors="surrogatepass")
