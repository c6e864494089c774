"""Copies several journals to one output, without cutting into an append or a message."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import IO

from gazette.cli.gazctl.selection import has_content
from gazette.errors import DataError, InvalidInput, NotFound
from gazette.journal.client import JournalClient
from gazette.journal.gaps import describe
from gazette.journal.reading import Chunk
from gazette.message.frames import Frames
from gazette.message.framing.raw import raw_framing
from gazette.message.reading import Replayer
from gazette.message.sequencing.sequencer import Sequencer
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.labels import CONTENT_TYPE, value_of

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReadSettings:
    tail: bool
    begin_mod_time: int
    committed: bool
    uuid_field: str
    allow_gaps: bool


class JournalOutput:
    """`offsets` gives each journal's start, and then how far it has been written."""

    def __init__(
        self,
        client: JournalClient,
        settings: ReadSettings,
        offsets: dict[str, int],
        output: IO[bytes],
        advance: Callable[[int], None],
        render: Callable[[Frames], bytes] | None = None,
    ) -> None:
        self._render = render
        self._client = client
        self._settings = settings
        self._offsets = offsets
        self._given = set(offsets)
        self._output = output
        self._advance = advance
        self._turn = asyncio.Lock()  # Held from a fragment's first byte to its last.
        self._copying: dict[str, asyncio.Task[None]] = {}

    async def run(
        self, selector: str, specs: Sequence[pb.JournalSpec], stop: asyncio.Event, *, block: bool
    ) -> None:
        """Copy until the journals' present ends or, with `block`, until `stop`."""
        async with asyncio.TaskGroup() as tasks:
            work = tasks.create_task(self._follow(selector, specs) if block else self._scan(specs))
            stopping = tasks.create_task(stop.wait())
            await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            async with self._turn:
                work.cancel()
                await asyncio.wait([work])

    async def _scan(self, specs: Sequence[pb.JournalSpec]) -> None:
        for spec in specs:
            if not (has_content(spec) or spec.name in self._given):
                continue
            head = await self._client.head(spec.name, whole=not self._settings.allow_gaps)
            start = self._offsets.setdefault(spec.name, head if self._settings.tail else 0)
            if start == -1:
                self._offsets[spec.name] = head
            elif start < head:
                await self._copy(spec, head)

    async def _follow(self, selector: str, first: Sequence[pb.JournalSpec]) -> None:
        # A journal that is created later has nothing old to skip.
        for spec in first if self._settings.tail else []:
            self._offsets.setdefault(spec.name, -1 if has_content(spec) else spec.suspend.offset)
        async with asyncio.TaskGroup() as tasks, aclosing(self._client.watch(selector)) as listings:
            async for listing in listings:
                specs = {j.spec.name: j.spec for j in listing.journals if has_content(j.spec)}
                for name, task in list(self._copying.items()):
                    if name not in specs or task.done():
                        async with self._turn:
                            self._copying.pop(name).cancel()
                for name in sorted(specs.keys() - self._copying.keys()):
                    self._copying[name] = tasks.create_task(self._follow_journal(specs[name]))

    async def _follow_journal(self, spec: pb.JournalSpec) -> None:
        try:
            if self._offsets.setdefault(spec.name, 0) == -1:
                self._offsets[spec.name] = await self._client.head(spec.name)
            await self._copy(spec, 0)
        except NotFound:
            _log.warning("journal %s was deleted", spec.name)

    async def _copy(self, spec: pb.JournalSpec, end: int) -> None:
        sequencer = self._sequencer(spec) if self._settings.committed else None
        begin = self._offsets[spec.name]
        chunks = self._client.read_range(
            spec.name,
            begin if begin or spec.name in self._given else None,
            end or None,
            # A broker's jump over fragments that are too old looks the same as a gap.
            allow_gaps=self._settings.allow_gaps or bool(self._settings.begin_mod_time),
            lost=_lost,
            begin_mod_time=self._settings.begin_mod_time,
        )
        async with aclosing(chunks), aclosing(Replayer(self._client)) as replayer:

            async def write(chunk: Chunk) -> None:
                self._note_jump(spec.name, begin, chunk.offset)
                if sequencer:
                    sequencer.feed(spec.name, chunk.offset, chunk.data)
                    await self._write_committed(sequencer, replayer)
                else:
                    await self._write(chunk.data)
                self._offsets[spec.name] = chunk.offset + len(chunk.data)
                self._advance(len(chunk.data))

            async for chunk in chunks:
                async with self._turn:
                    await write(chunk)
                    while self._offsets[spec.name] < chunk.fragment_end and (
                        following := await anext(chunks, None)
                    ):
                        await write(chunk := following)
            if sequencer:
                sequencer.finish(spec.name)
                async with self._turn:
                    await self._write_committed(sequencer, replayer)

    def _sequencer(self, spec: pb.JournalSpec) -> Sequencer:
        try:
            framing = raw_framing(value_of(spec.labels, CONTENT_TYPE), self._settings.uuid_field)
        except InvalidInput as error:
            raise InvalidInput(f"cannot read {spec.name} with --committed: {error}") from None
        start = cpb.Checkpoint.Source(read_through=self._offsets[spec.name])
        return Sequencer({spec.name: framing}, cpb.Checkpoint(sources={spec.name: start}))

    async def _write_committed(self, sequencer: Sequencer, replayer: Replayer) -> None:
        async for frames in replayer.drain(sequencer):
            await self._write(self._render(frames) if self._render else frames.data)

    async def _write(self, data: bytes) -> None:
        def write() -> None:
            self._output.write(data)
            self._output.flush()

        # A full pipe must not stop the loop, or brokers would look frozen.
        await asyncio.to_thread(write)

    def _note_jump(self, journal: str, begin: int, offset: int) -> None:
        expected = self._offsets[journal]
        if expected < offset and expected > (begin if self._settings.begin_mod_time else 0):
            _log.warning("journal %s has no content from %d to %d", journal, expected, offset)


def _lost(journal: str, begin: int, end: int) -> DataError:
    return DataError(f"{describe(journal, begin, end)}pass --allow-gaps to read what is left")
