"""Follows a shard's recovery log until promoted, and then takes it over."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.tasks import first_cause, running
from gazette.errors import DataError, Unavailable
from gazette.fragment.resets import Gap
from gazette.journal.client import JournalClient
from gazette.protocol.recoverylog_pb2 import FSMHints
from gazette.recoverylog.player import Branch, Player, Recovered

_CHECK_SECONDS = 1.0


class Standby:
    def __init__(
        self,
        client: JournalClient,
        stored: StoredHints,
        directory: Path,
        abandoned: Sequence[Gap],
        branch: Branch | None = None,
        *,
        gently: bool = False,
    ) -> None:
        self._gently = gently
        self._branch = branch
        self._abandoned = abandoned
        self._client = client
        self._stored = stored
        self._directory = directory
        self.player: Player | None = None
        """Present while the log plays."""

    async def run(
        self, on_caught_up: Callable[[], None], promotion: Callable[[], Awaitable[None]]
    ) -> Recovered:
        hints = await self._stored.best()
        player = self.player = Player(
            self._client, hints, self._directory, self._abandoned, self._branch, gently=self._gently
        )

        async def hand_off() -> None:
            await player.tailing.wait()
            on_caught_up()
            await promotion()
            player.hand_off()

        try:
            async with running(hand_off(), self._notice_holes(player, hints)):
                return await player.play()
        except ExceptionGroup as group:
            if isinstance(error := first_cause(group), DataError):
                await self._start_over_if_outdated(hints, str(error))
            raise
        finally:
            self.player = None

    async def _notice_holes(self, player: Player, hints: FSMHints) -> None:
        """A reader waits at a hole, as it may be a fragment that is still being uploaded."""
        client, log = self._client, self._stored.log
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if client.stalls.of(log) and await _is_at_hole(client, log, player):
                await self._start_over_if_outdated(hints, client.stalls.of(log))

    async def _start_over_if_outdated(self, ours: FSMHints, cause: str) -> None:
        """Pruning serves the stored hints, so it may overtake a standby that is far behind."""
        if await self._stored.best() != ours:
            raise Unavailable(f"newer hints may avoid this: {cause}")


async def _is_at_hole(client: JournalClient, log: str, player: Player) -> bool:
    ranges = [(found.spec.begin, found.spec.end) for found in await client.fragments(log)]
    offset = player.offset
    return any(offset < begin for begin, _ in ranges) and not any(
        begin <= offset < end for begin, end in ranges
    )
