"""What the primary of a shard does to split it.

It works on while both halves are warmed. Then it ends its term, as for a hand-over, and the split
is decided before the next term begins. So no term ever sees its range change.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from gazette.consumer.replica.primary import Primary
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.provision import ensure_logs
from gazette.consumer.setup.ranges import range_of
from gazette.consumer.setup.scheme import ShardAssignment, recovery_log_of
from gazette.consumer.splitting.decision import decide, halves_of, home_for_child, obstacle_to
from gazette.consumer.splitting.requests import Attempt, Request, Wish, attempted, pending
from gazette.consumer.splitting.warming import WarmCopy, Warming
from gazette.errors import Fenced, GazetteError, InvalidInput, Unavailable
from gazette.journal.statuses import UncertainHead
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.recoverylog.fence import new_author
from gazette.recoverylog.fork import fork
from gazette.recoverylog.player import Recovered
from gazette.rpc.backoff import Backoff

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_LONGEST_BACKOFF_SECONDS = 2.0


class Splitter:
    """One for each term."""

    def __init__(self, runtime: Runtime, warming: Warming, spec: Callable[[], ShardSpec]) -> None:
        self._runtime = runtime
        self._view = runtime.view
        self._warming = warming
        self._spec = spec
        self._id = spec().id
        self._mark = 0
        self.copy: WarmCopy | None = None
        """The files for the next term. The open store's are ahead of the log, so they won't do."""

    async def prepare(self, primary: Primary) -> None:
        """Wait for a request, warm both halves, and have the primary stop. Never harms it."""
        backoff = Backoff(longest=_LONGEST_BACKOFF_SECONDS)
        while True:
            await self._warming.until_requested(self._id)
            async with self._warming.turn:
                try:
                    if await self._attempt(primary):
                        return primary.stop()
                except (Unavailable, Fenced, UncertainHead) as error:
                    _log.info("the split of shard %s starts over: %s", self._id, error)
                except (GazetteError, OSError) as error:
                    _log.error("shard %s is not split: %s", self._id, error)
                    with contextlib.suppress(GazetteError):
                        if request := pending(self._view, self._id):
                            await request.start_over(str(error))
                self.discard()
            await backoff.wait()

    async def finish(
        self, recovered: Recovered | None, assignment: ShardAssignment
    ) -> Recovered | None:
        """Between the two terms. The shard may still turn out not to split."""
        if attempted(self._view, self._id, self._mark) is None:
            return recovered
        forked = None
        if recovered is not None and recovered.fsm.files:
            log = recovery_log_of(halves_of(self._view, self._spec())[1]) or ""
            forked = await fork(self._runtime.client, recovered, self._mark, log)
            recovered = forked.parent
        await decide(self._view, assignment, self._mark, forked)
        return recovered

    def discard(self) -> None:
        if self.copy is not None:
            self.copy.discard()
            self.copy = None

    async def _attempt(self, primary: Primary) -> bool:
        view, client, spec = self._view, self._runtime.client, self._spec()
        if (request := pending(view, self._id)) is None:
            return False
        if request.wish.keys != str(range_of(spec)):
            await request.replace(None)
            return False
        await self._check(primary)
        halves = halves_of(view, spec)
        await ensure_logs(client, self._runtime.wiring, list(halves))
        # A new journal takes a moment to get its brokers, which must not be part of the pause.
        await client.append(recovery_log_of(halves[1]) or "")
        if (home := home_for_child(view, self._id)) is None:
            raise Unavailable("no consumer has room for another shard")
        self._mark, has_log = new_author(), recovery_log_of(spec) is not None
        attempt = Attempt(self._mark, home.zone, home.suffix, home.create_revision)
        if not await request.replace(Wish(request.wish.keys, attempt, is_warm=not has_log)):
            return False
        _log.info("shard %s is to split; %s warms on %s", self._id, halves[1].id, home.suffix)
        self.copy = self._warming.start(spec) if has_log else None
        while (now := attempted(view, self._id, self._mark)) and attempt.member(view):
            if self._are_warm(now):
                await self._check(primary)
                return attempted(view, self._id, self._mark) is not None
            await asyncio.sleep(_POLL_SECONDS)
        return False

    def _are_warm(self, request: Request) -> bool:
        copy = self.copy
        if copy is not None and copy.failure is not None:
            kind = GazetteError if copy.error else Unavailable
            raise kind(f"the copy for the half that stays failed: {copy.error or copy.failure}")
        return request.wish.is_warm and (copy is None or copy.is_warm)

    async def _check(self, primary: Primary) -> None:
        if refusal := obstacle_to(self._view, self._spec()) or await primary.split_refusal():
            raise InvalidInput(refusal)
