"""Puts a leftover's seal where a later primary will look: in etcd, or else in the blob store."""

import contextlib
from collections.abc import Callable
from functools import partial

import msgspec

from gazette.broker.epochs import notes
from gazette.broker.epochs.records import Seal
from gazette.broker.epochs.registry import Epochs
from gazette.broker.spool.files import on_disk_thread
from gazette.broker.spool.leftover import Leftover
from gazette.broker.spool.persister import Persister
from gazette.errors import GazetteError
from gazette.fragment.blobs import BlobStore

INLINE_TAIL_BYTES = 16 << 10


class Sealer:
    def __init__(self, left: Leftover, epochs: Epochs, persister: Persister) -> None:
        self._left = left
        self._epochs = epochs
        self._persister = persister
        self._has_note = False
        registers = left.registers.SerializeToString()
        self.seal = Seal(
            left.token, left.tail_begin, left.end, registers, b"", None, left.run, left.stamp
        )
        self.tail = partial(left.chunks, left.tail_begin, left.end)

    async def publish(self) -> None:
        seal = self.seal
        if seal.end - seal.tail_begin <= INLINE_TAIL_BYTES:
            seal = msgspec.structs.replace(seal, tail=b"".join(self.tail()))
        else:
            await self.write_note()
        await self._epochs.publish(self._left.journal, seal)

    async def write_note(self) -> None:
        if not self._has_note:
            total = await on_disk_thread(self._left.sum_of, self.seal.tail_begin, self.seal.end)
            seal = msgspec.structs.replace(self.seal, tail_sum=total)
            await self._on_store(partial(notes.write, seal=seal, tail=self.tail()))
            self._has_note = True

    async def remove_note(self) -> None:
        if self._has_note:
            with contextlib.suppress(GazetteError, OSError):  # Brokers need no right to delete.
                await self._on_store(partial(notes.remove, token=self.seal.token))

    async def _on_store(self, work: Callable[[BlobStore], None]) -> None:
        if url := self._persister.specs.first_store(self._left.journal, self._left.created):
            await self._persister.storage.call("seal", url, work)
