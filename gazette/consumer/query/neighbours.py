"""The other applications on the same etcd: what they publish to, and where they run."""

import asyncio
import functools
from collections.abc import Mapping

import msgspec

from gazette.allocator.view import ClusterView
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.keys import OUTPUTS, etcd_root
from gazette.consumer.setup.scheme import ShardScheme, ShardView
from gazette.errors import DataError
from gazette.etcd.mirror import Mirror


class Neighbours:
    """Call `introduce`, and then keep `watch` running."""

    def __init__(self, runtime: Runtime) -> None:
        self.name = runtime.wiring.application.name
        self.companions = frozenset(runtime.config.companions) - {self.name}
        self._outputs = sorted(runtime.output_journals)
        self._etcd = runtime.view.etcd
        self._mirror = Mirror(self._etcd, OUTPUTS, lambda changes: None)
        self._views: dict[str, tuple[ShardView, asyncio.Task[None]]] = {}
        self._loading = asyncio.Lock()

    async def introduce(self) -> None:
        """Once our shards exist, and before any publishes."""
        await self._mirror.load()
        key, value = OUTPUTS + self.name, msgspec.json.encode(self._outputs)
        if (found := self._mirror.values.get(key)) is None or found.value != value:
            await self._etcd.put(key, value)

    async def watch(self) -> None:
        try:
            await self._mirror.watch()
        finally:
            watches = [watch for _, watch in self._views.values()]
            for watch in watches:
                watch.cancel()
            await asyncio.gather(*watches, return_exceptions=True)

    def __contains__(self, name: str) -> bool:
        return OUTPUTS + name in self._mirror.values

    @property
    def absent_companions(self) -> list[str]:
        return sorted(name for name in self.companions if name not in self)

    async def outputs(self) -> Mapping[str, frozenset[str]]:
        """Each one's journals. A chain that lacked a companion would look like a shorter one."""
        while self.absent_companions:
            await self._mirror.next_change()
        return self.known()

    def known(self) -> Mapping[str, frozenset[str]]:
        """As `outputs`, of those that have started so far."""
        return {
            name: decode_journals(key, found.value)
            for key, found in self._mirror.values.items()
            if (name := key.removeprefix(OUTPUTS)) != self.name
        }

    async def view_of(self, name: str) -> ShardView:
        """It is kept current from the first call on."""
        if not self._is_watched(name):
            async with self._loading:
                if not self._is_watched(name):
                    view = ClusterView(self._etcd, etcd_root(name), ShardScheme())
                    await view.load()
                    self._views[name] = view, asyncio.create_task(view.watch())
        return self._views[name][0]

    async def consumers_of(self, name: str) -> list[str]:
        """Their addresses, as soon as there is one."""
        view = await self.view_of(name)
        while not view.members:
            await view.next_change()
        return [member.endpoint for member in view.members.values()]

    def _is_watched(self, name: str) -> bool:
        return name in self._views and not self._views[name][1].done()


@functools.lru_cache(maxsize=1024)
def decode_journals(key: str, value: bytes) -> frozenset[str]:
    try:
        return msgspec.json.decode(value, type=frozenset[str])
    except msgspec.DecodeError as error:
        raise DataError(f"etcd's key {key} is damaged: {error}") from None
