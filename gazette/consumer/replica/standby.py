"""Follows a shard's recovery log until promoted, and then takes it over."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.replica.monitor import Monitor
from gazette.consumer.tasks import first_cause, running
from gazette.errors import DataError, Unavailable
from gazette.journal.client import JournalClient
from gazette.protocol.recoverylog_pb2 import FSMHints
from gazette.recoverylog.player import Player, Recovered

_CHECK_SECONDS = 1.0


async def stand_by(
    client: JournalClient,
    stored: StoredHints,
    directory: Path,
    promotion: Callable[[], Awaitable[None]],
    monitor: Monitor,
    on_caught_up: Callable[[], None],
) -> Recovered:
    hints = await stored.best()
    player = monitor.player = Player(client, hints, directory)

    async def hand_off() -> None:
        await player.tailing.wait()
        on_caught_up()
        await promotion()
        player.hand_off()

    async def notice_holes() -> None:
        # A reader waits at a hole, as it may be a fragment that is still being uploaded.
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if client.stalls.of(stored.log) and await _is_at_hole(client, stored.log, player):
                await _start_over_if_outdated(stored, hints, client.stalls.of(stored.log))

    try:
        async with running(hand_off(), notice_holes()):
            return await player.play()
    except ExceptionGroup as group:
        if isinstance(error := first_cause(group), DataError):
            await _start_over_if_outdated(stored, hints, str(error))
        raise
    finally:
        monitor.player = None


async def _is_at_hole(client: JournalClient, log: str, player: Player) -> bool:
    ranges = [(found.spec.begin, found.spec.end) for found in await client.fragments(log)]
    offset = player.offset
    return any(offset < begin for begin, _ in ranges) and not any(
        begin <= offset < end for begin, end in ranges
    )


async def _start_over_if_outdated(stored: StoredHints, ours: FSMHints, cause: str) -> None:
    """Pruning serves the stored hints, so it may overtake a standby that has fallen far behind."""
    if await stored.best() != ours:
        raise Unavailable(f"newer hints may avoid this: {cause}")
