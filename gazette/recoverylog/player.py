"""Plays a recovery log from a broker into a directory, and takes the log over on request."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from gazette.errors import Fenced
from gazette.fragment.resets import Gap
from gazette.journal.client import JournalClient
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.fsm import FSM
from gazette.recoverylog.handoff import HandOff, Recovered
from gazette.recoverylog.playback import Playback
from gazette.recoverylog.staging import StagedFiles

__all__ = ["Branch", "Player", "Recovered"]

logger = logging.getLogger(__name__)


class Branch:
    """Has a player stop at a mark, and wait there for the log that is forked from it."""

    def __init__(self, mark: int) -> None:
        self.mark = mark
        self.place: asyncio.Future[tuple[str, int]] = asyncio.get_running_loop().create_future()

    def turn_to(self, log: str, offset: int) -> None:
        self.place.set_result((log, offset))


class Player:
    """Keeps a standby's directory up to date, without opening what is in it."""

    def __init__(
        self,
        client: JournalClient,
        hints: rpb.FSMHints,
        directory: Path,
        abandoned: Sequence[Gap] = (),
        branch: Branch | None = None,
        *,
        gently: bool = False,
    ) -> None:
        """With `gently`, it gives up some speed until `hand_off`, to spare others on its disk."""
        self.tailing = asyncio.Event()
        """Set once playback has caught up with the head that it found at the start."""
        self.offset = 0
        self.write_head = 0
        self._client = client
        self._hints = hints
        self._abandoned = abandoned
        self._branch = branch
        self._files = StagedFiles(directory, gently=gently)
        self._promoted = asyncio.Event()
        self._disk_work: asyncio.Future[None] | None = None

    def hand_off(self) -> None:
        """Have `play` take the log over and return."""
        self._files.gently = False
        self._promoted.set()

    async def play(self) -> Recovered:
        """Replay, tail until `hand_off`, and take over. Any failure removes the directory."""
        async with self._discarding_on_failure():
            playback = Playback(self._hints, self._abandoned)
            playback.stop_at_author = self._branch.mark if self._branch else None
            await self._backfill(playback)
            if self._branch is not None:
                await self._tail(playback)
                playback.turn_to(*await asyncio.shield(self._branch.place))
            await self._tail_until_promoted(playback)
            recovered = await self._take_over(playback)
            await self._on_disk(partial(self._files.lay_out, recovered.fsm))
        return recovered

    async def play_to_head(self) -> FSM:
        """Recover the files as of now, and leave the log to its primary."""
        async with self._discarding_on_failure():
            playback = Playback(self._hints, self._abandoned)
            await self._backfill(playback)
            await self._on_disk(partial(self._files.lay_out, playback.fsm))
        return playback.fsm

    @asynccontextmanager
    async def _discarding_on_failure(self) -> AsyncIterator[None]:
        try:
            yield
        except BaseException:
            if self._disk_work:
                await asyncio.wait([self._disk_work])
            await self._on_disk(self._files.discard)
            raise

    async def _backfill(self, playback: Playback) -> None:
        await self._on_disk(self._files.prepare)
        needed = {each.log: each.last_offset for each in playback.fsm.unread_segments}
        # The stored part of a log that waits for a broker would pass for one that has lost its end.
        heads = {
            log: await self._client.head(log, expected=needed.get(log, 0), whole=True)
            for log in playback.logs()
        }
        playback.check_heads(heads)
        while True:
            log = playback.log
            await self._play_to(playback, heads[log])
            if playback.log == log:
                self.tailing.set()
                return

    async def _tail_until_promoted(self, playback: Playback) -> None:
        if self._promoted.is_set():
            return
        tasks = [
            asyncio.create_task(self._tail(playback)),
            asyncio.create_task(self._promoted.wait()),
        ]
        try:
            finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for task in finished:
            task.result()
        if self._disk_work:  # The cancelled tail may have left a chunk half applied.
            await asyncio.shield(self._disk_work)

    async def _tail(self, playback: Playback) -> None:
        while not playback.stopped:
            chunks = self._client.read(playback.log, playback.offset, block=True)
            async with aclosing(chunks):
                async for chunk in chunks:
                    await self._apply(playback, chunk.offset, chunk.data, chunk.write_head)
                    if playback.stopped:
                        return
                    if playback.offset == chunk.write_head:
                        playback.reach_head(chunk.write_head)

    async def _take_over(self, playback: Playback) -> Recovered:
        hand_off = HandOff(playback)
        while True:
            probe = await self._client.append(playback.log)
            await self._play_to(playback, probe.commit.end)
            if recovered := hand_off.won():  # By a claim whose reply was lost.
                return recovered
            claim = hand_off.claim(probe.registers)
            with suppress(Fenced):  # The fence moved: by a rival, or by this claim's first try.
                appended = await self._client.append(
                    playback.log,
                    claim.content,
                    check_registers=claim.check_registers,
                    union_registers=claim.union_registers,
                )
                await self._play_to(playback, appended.commit.end)
            if recovered := hand_off.won():
                return recovered
            logger.info("recovery log %s was written during hand-off; trying again", playback.log)

    async def _play_to(self, playback: Playback, head: int) -> None:
        """Play the current log up to `head`, unless playback stops or moves to another log."""
        log = playback.log
        self.offset, self.write_head = playback.offset, head
        while playback.log == log and not playback.stopped and playback.offset < head:
            await self._read_once(playback, head)
        if playback.log == log:
            playback.reach_head(head)

    async def _read_once(self, playback: Playback, head: int) -> None:
        log = playback.log
        # Playback judges gaps: pruning leaves many that do no harm.
        chunks = self._client.read_range(
            log, playback.offset, head, allow_gaps=True, skip=playback.abandoned
        )
        async with aclosing(chunks):
            async for chunk in chunks:
                await self._apply(playback, chunk.offset, chunk.data, chunk.write_head)
                # However short the skip: a read that runs into a pruned hole stalls there.
                skipping = playback.offset > chunk.offset + len(chunk.data)
                if playback.stopped or playback.log != log or skipping:
                    return

    async def _apply(self, playback: Playback, offset: int, data: bytes, write_head: int) -> None:
        await self._on_disk(lambda: self._files.apply(playback.feed(offset, data)))
        self.offset, self.write_head = playback.offset, max(self.write_head, write_head)

    async def _on_disk(self, work: Callable[[], None]) -> None:
        # A thread cannot be cancelled, so its future is kept for whoever comes next to await.
        self._disk_work = asyncio.get_running_loop().run_in_executor(None, work)
        await asyncio.shield(self._disk_work)
