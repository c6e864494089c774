"""The copies of a shard's files on which its two halves start, played while it works on."""

import asyncio
import contextlib
import shutil
import tempfile
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import msgspec

from gazette.allocator.state import MemberId
from gazette.consumer.losses.record import Accepted
from gazette.consumer.replica import failures
from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.replica.standby import Standby
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.ranges import range_of, range_record, root_of
from gazette.consumer.setup.scheme import recovery_log_of
from gazette.consumer.splitting.requests import KIND, attempted, pending
from gazette.consumer.tasks import first_cause, running, uninterrupted
from gazette.errors import Fenced, Unavailable
from gazette.journal.statuses import UncertainHead
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.recoverylog.player import Branch, Recovered

_POLL_SECONDS = 0.02
_REPORT_SECONDS = 0.5
# What a copy has yet to play lengthens the pause. One that never gets so close goes ahead anyway.
_CLOSE_SECONDS, _MOST_LAPS = 0.1, 20
_REMOVAL_SECONDS = 10.0
# Freeing a large store competes with the opening of the next one.
_REMOVAL_DELAY_SECONDS = 1.0
# A disk that discards freed blocks holds up syncs while it does.
_REMOVAL_BYTES_PER_SECOND = 200 << 20


class WarmCopy:
    """A standby that has no assignment. With a mark, it stops there and is for the child."""

    def __init__(self, runtime: Runtime, spec: ShardSpec, mark: int = 0) -> None:
        self._runtime = runtime
        self._spec = spec
        self.directory = Path(tempfile.mkdtemp(dir=runtime.directory))
        self.is_warm = False
        self.failure: BaseException | None = None
        self._standby: Standby | None = None
        self._branch = Branch(mark) if mark else None
        self._wanted, self._ended = asyncio.Event(), asyncio.Event()
        self._recovered: Recovered | None = None
        self.task: asyncio.Task[None] | None = None

    @property
    def unplayed(self) -> int:
        player = self._standby.player if self._standby else None
        return max(0, player.write_head - player.offset) if player else 0

    @property
    def error(self) -> str:
        """Empty unless it has failed in a way that another attempt would too."""
        if self.failure is None or isinstance(self.failure, Unavailable | Fenced | UncertainHead):
            return ""
        return failures.describe(self.failure)

    async def run(self) -> None:
        runtime = self._runtime
        try:
            hints = StoredHints(runtime.view.etcd, self._spec)
            held = await Accepted.load_for(runtime.view, self._spec.id, runtime.client, [hints.log])
            standby = self._standby = Standby(
                runtime.client, hints, self.directory, held.of(hints.log), self._branch, gently=True
            )
            async with running(self._close_in(standby, hints.log)):
                self._recovered = await standby.run(lambda: None, self._until_wanted)
        except Exception as error:
            self.failure = first_cause(error)
        finally:
            self._ended.set()
            if self._recovered is None:
                await remove(self.directory)

    def turn_to(self, log: str, offset: int) -> None:
        assert self._branch is not None
        self._branch.turn_to(log, offset)

    async def take_over(self) -> Recovered:
        """The directory is the caller's from here on."""
        self._wanted.set()
        await self._ended.wait()
        if self._recovered is None:
            raise Unavailable(f"the copy that was warmed for its split failed: {self.failure}")
        return self._recovered

    def discard(self) -> None:
        if self.task is not None:
            self.task.cancel()

    async def _until_wanted(self) -> None:
        await self._wanted.wait()

    async def _close_in(self, standby: Standby, log: str) -> None:
        """The log has grown while it was played, so go for its head until that takes no time."""
        for _ in range(_MOST_LAPS):
            began, head = time.monotonic(), await self._runtime.client.head(log)
            while not (
                (player := standby.player) and player.tailing.is_set() and player.offset >= head
            ):
                await asyncio.sleep(_POLL_SECONDS)
            if time.monotonic() - began < _CLOSE_SECONDS:
                break
        self.is_warm = True


class Warming:
    """A process's part in splits: it warms the children that it is chosen for."""

    def __init__(self, runtime: Runtime, me: MemberId) -> None:
        self._runtime = runtime
        self._view = runtime.view
        self._me = me
        self._tasks: asyncio.TaskGroup | None = None
        self._children: dict[tuple[str, int], WarmCopy] = {}
        self._marks: set[int] = set()  # A copy made again could begin beyond its mark.
        self._asked: dict[str, asyncio.Event] = {}
        self.turn = asyncio.Lock()
        """One of the shards here splits at a time, as each needs room for a further copy."""

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            self._tasks = tasks
            try:
                while True:
                    self._look()
                    await self._view.next_change()
            finally:
                self._tasks = None

    async def until_requested(self, shard_id: str) -> None:
        while pending(self._view, shard_id) is None:
            await self._asked.setdefault(shard_id, asyncio.Event()).wait()

    def start(self, spec: ShardSpec, mark: int = 0) -> WarmCopy:
        copy = WarmCopy(self._runtime, spec, mark)
        copy.task = self._spawn(copy.run())
        return copy

    def adopt(self, spec: ShardSpec) -> WarmCopy | None:
        """The copy that was warmed here for a shard that has just been split off."""
        record = range_record(self._view, spec.id) if self._children else None
        if record is None or (copy := self._children.pop((spec.id, record.mark), None)) is None:
            return None
        copy.turn_to(recovery_log_of(spec) or "", record.offset)
        return copy

    def remove_later(self, directory: Path) -> None:
        async def wait_and_remove() -> None:
            await asyncio.sleep(_REMOVAL_DELAY_SECONDS)
            with contextlib.suppress(OSError):
                for path in await asyncio.to_thread(list, directory.iterdir()):
                    size = await asyncio.to_thread(_unlink_if_file, path)
                    await asyncio.sleep(min(size / _REMOVAL_BYTES_PER_SECOND, 1.0))
            await remove(directory)

        self._spawn(wait_and_remove())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        if self._tasks is None:
            work.close()
            raise Unavailable("the consumer is stopping")
        return self._tasks.create_task(work)

    def _look(self) -> None:
        view, marks = self._view, set[int]()
        for shard_id in view.names_of(KIND):
            if (request := pending(view, shard_id)) is None:
                continue
            if asked := self._asked.pop(shard_id, None):
                asked.set()
            attempt, item = request.wish.attempt, view.items.get(shard_id)
            if attempt and item and (attempt.zone, attempt.suffix) == self._me:
                marks.add(attempt.mark)
                if attempt.mark not in self._marks and not request.wish.is_warm:
                    self._spawn(self._warm_child(item.spec, attempt.mark))
        self._marks = marks

    async def _warm_child(self, parent: ShardSpec, mark: int) -> None:
        view = self._view
        child = range_of(parent).parts(2)[1].shard_id(root_of(parent))
        try:
            copy = self._children[child, mark] = self.start(parent, mark)
        except (OSError, Unavailable) as error:
            return await self._give_up(parent.id, mark, str(error))
        reported_at = 0.0
        while (request := attempted(view, parent.id, mark)) and not copy.failure:
            is_due = time.monotonic() > reported_at + _REPORT_SECONDS
            wish = msgspec.structs.replace(request.wish, unplayed=0, is_warm=copy.is_warm)
            if not copy.is_warm:
                unplayed = copy.unplayed if is_due else request.wish.unplayed
                wish = msgspec.structs.replace(wish, unplayed=unplayed)
            if wish != request.wish:
                reported_at = time.monotonic()
                with contextlib.suppress(Unavailable):
                    await request.replace(wish)
            await asyncio.sleep(_POLL_SECONDS)
        if copy.failure:
            await self._give_up(parent.id, mark, copy.error)
        # A replica adopts it within the very change that ends the request, if at all.
        if self._children.pop((child, mark), None):
            copy.discard()

    async def _give_up(self, shard_id: str, mark: int, error: str) -> None:
        """Without an error, the parent makes another attempt."""
        error = error and f"the copy for its new half failed on {self._me[1]}: {error}"
        while request := attempted(self._view, shard_id, mark):
            with contextlib.suppress(Unavailable):
                await request.start_over(error)
            await asyncio.sleep(_POLL_SECONDS)


def _unlink_if_file(path: Path) -> int:
    """Returns its size."""
    if not path.is_file():
        return 0
    size = path.stat().st_size
    path.unlink()
    return size


async def remove(directory: Path) -> None:
    removal = asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
    await uninterrupted(removal, _REMOVAL_SECONDS)
