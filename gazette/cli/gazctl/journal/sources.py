"""Spreads a file or a pipe over journals. The main thread reads, so Ctrl-C works while it waits."""

import asyncio
import base64
import logging
import random
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import IO, Self

import msgspec

from gazette.cli.gazctl.connection import FAIL_OVER_SECONDS, BrokerConnection
from gazette.cli.gazctl.records import FIXED_HEADER_BYTES, batches, split_fixed, split_lines
from gazette.cli.gazctl.selection import select_journals
from gazette.cli.gazctl.terminal import counted
from gazette.errors import GazetteError, InvalidInput, NotFound
from gazette.message.catalog import record_of_whole
from gazette.message.frames import MAX_FRAME_BYTES
from gazette.message.mappings import Modulo, Rendezvous
from gazette.protocol.labels import CONTENT_TYPE, CSV, value_of
from gazette.protocol.validation.fields import shown
from gazette.rpc.loops import LoopThread

_log = logging.getLogger(__name__)

_BLOCK_BYTES = 1 << 20
_RELIST_SECONDS = 5.0


class JournalInput:
    def __init__(self, broker: BrokerConnection, selector: str) -> None:
        self._selector = selector
        specs = [journal.spec for journal in select_journals(broker, selector)]
        self._names = [spec.name for spec in specs]
        self._csv = {spec.name for spec in specs if value_of(spec.labels, CONTENT_TYPE) == CSV}
        self._record = record_of_whole(specs)
        self._listed_at = time.monotonic()
        self._client = broker.client(patience=FAIL_OVER_SECONDS)
        self._loop = LoopThread()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._loop.call(self._client.close())
        self._loop.close()

    def warn_of_mapping(self, mapping: str) -> None:
        record = self._record
        if record and len(self._names) > 1 and record.mapping not in ("random", mapping):
            _log.warning(
                "this topic is keyed by %s with the %s mapping, so --mapping %s may put a record "
                "in another partition than its key's; `gazctl topics load` places each",
                *(record.describe_key(), record.mapping, mapping),
            )

    def append_whole(self, file: IO[bytes], advance: Callable[[int], None]) -> None:
        # A pipe is drained here, where Ctrl-C can interrupt the wait and nothing is appended.
        with tempfile.SpooledTemporaryFile(_BLOCK_BYTES) as copy:
            source = file if file.seekable() else copy
            if source is copy:
                shutil.copyfileobj(file, copy)
                copy.seek(0)

            journal = random.choice(self._names)

            async def blocks() -> AsyncIterator[bytes]:
                last = b"\n"
                while block := source.read(_BLOCK_BYTES):
                    advance(len(block))
                    yield (last := block)
                if journal in self._csv and not last.endswith(b"\n"):
                    yield b"\n"  # Or the next append would run on from this row.

            self._loop.call(self._client.append_stream(journal, blocks()))

    def append_records(
        self,
        file: IO[bytes],
        name: str,
        framing: str,
        mapping: str,
        in_base64: bool,
        advance: Callable[[int], None],
    ) -> None:
        split = split_lines if framing == "lines" else split_fixed
        key_of = _fixed_key if framing == "fixed" else _base64_key if in_base64 else _line_key
        step = 1 if mapping == "random" else 2
        waiting: list[bytes] = []
        done = 0
        try:
            for batch in batches(file, split, name, MAX_FRAME_BYTES):
                waiting += batch
                whole = len(waiting) - len(waiting) % step
                taken, waiting = waiting[:whole], waiting[whole:]
                if taken and not done and key_of is _line_key and step == 2:
                    self._check_first_key(*taken[:2])
                self._refresh_names()
                groups: dict[str, list[bytes]] = {}
                journals = self._map(mapping, taken[::step], key_of)
                for journal, record in zip(journals, taken[step - 1 :: step], strict=True):
                    groups.setdefault(journal, []).append(record)
                self._append(groups)
                done += whole // step
                advance(sum(map(len, taken)))
            if b"".join(waiting).strip():
                raise InvalidInput(f"{name}: ends with a key that has no record after it")
        except InvalidInput as error:
            raise InvalidInput(f"{error}. Appended the first {counted(done, 'record')}") from None

    def _check_first_key(self, key: bytes, record: bytes) -> None:
        """Without keys in the input, every other record would be taken for one, and lost."""
        if key.lstrip().startswith(b"{") and key.rstrip().endswith(b"}"):
            is_certain = bool(self._record and self._record.key) or _fields(key) == _fields(record)
        elif self._csv and key.count(b",") == record.count(b",") > 0:
            is_certain = key.startswith(b",")
        else:
            return
        text = (
            "the first line looks like a record, but this mapping takes every other line for a "
            "key, and does not append it; for a file of records, use `gazctl topics load`"
        )
        if is_certain:
            raise InvalidInput(f"{text}, and for such keys, --base64")
        _log.warning("%s", text)

    def _map(
        self, mapping: str, keys: list[bytes], key_of: Callable[[bytes], bytes]
    ) -> Iterator[str]:
        if mapping == "random":
            yield from random.choices(self._names, k=len(keys))
        elif mapping == "direct":
            known = set(self._names)
            for journal in (key_of(key).decode(errors="replace") for key in keys):
                if journal not in known:
                    raise InvalidInput(f"{shown(journal)} is not among the selected journals")
                yield journal
        elif keys:
            mapper = (Modulo if mapping == "modulo" else Rendezvous)(self._names)
            yield from (self._names[index] for index in mapper.indexes(list(map(key_of, keys))))

    def _refresh_names(self) -> None:
        if time.monotonic() - self._listed_at > _RELIST_SECONDS:
            self._names = [j.spec.name for j in self._loop.call(self._client.list(self._selector))]
            self._listed_at = time.monotonic()
        if not self._names:
            raise NotFound(f"no journal matches {self._selector!r} any more")

    def _append(self, groups: dict[str, list[bytes]]) -> None:
        async def append_all() -> None:
            async with asyncio.TaskGroup() as tasks:
                for journal, records in groups.items():
                    tasks.create_task(self._client.append(journal, records))

        try:
            self._loop.call(append_all())
        except* GazetteError as errors:
            raise GazetteError(f"{errors.exceptions[0]}. The input was appended in part") from None


def _fields(line: bytes) -> set[str] | None:
    try:
        return set(msgspec.json.decode(line, type=dict))
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None


def _line_key(line: bytes) -> bytes:
    return line.rstrip(b"\r\n")


def _base64_key(line: bytes) -> bytes:
    try:
        return base64.b64decode(_line_key(line), validate=True)
    except ValueError:
        text = _line_key(line).decode(errors="replace")
        raise InvalidInput(f"the key {shown(text)} is not base64") from None


def _fixed_key(frame: bytes) -> bytes:
    return frame[FIXED_HEADER_BYTES:]
