"""The state of a cluster, kept current from etcd."""

from collections.abc import Callable, Mapping

from gazette.allocator.state import ClusterState, S, Scheme, V
from gazette.etcd.client import EtcdClient
from gazette.etcd.mirror import Mirror
from gazette.etcd.operations import KeyValue
from gazette.protocol import broker_pb2 as pb

Observer = Callable[[set[str]], None]


class ClusterView(ClusterState[S, V]):
    """Changes only between awaits, a whole etcd transaction at a time."""

    def __init__(self, etcd: EtcdClient, root: str, scheme: Scheme[S, V]) -> None:
        super().__init__(root, scheme)
        self.etcd = etcd
        self._mirror = Mirror(etcd, f"{self.root}/", self._on_change)
        self._observers: list[Observer] = []

    @property
    def revision(self) -> int:
        return self._mirror.revision

    @property
    def loads(self) -> int:
        """Grows whenever the view may have passed over changes, as after a compaction."""
        return self._mirror.loads

    @property
    def etcd_header(self) -> pb.Header.Etcd:
        origin = self._mirror.origin
        return pb.Header.Etcd(
            cluster_id=origin.cluster_id,
            member_id=origin.member_id,
            revision=self.revision,
            raft_term=origin.raft_term,
        )

    def get(self, key: str) -> KeyValue | None:
        """Any key under the root, as of the same revision as the rest."""
        return self._mirror.values.get(key)

    async def load(self) -> None:
        await self._mirror.load()

    async def watch(self) -> None:
        """Follow etcd until cancelled, through outages and compactions."""
        await self._mirror.watch()

    async def wait_for(self, revision: int) -> None:
        await self._mirror.wait_for(revision)

    async def next_change(self) -> None:
        await self._mirror.next_change()

    def observe(self, callback: Observer) -> None:
        """Call back after each change with the ids of the items whose spec or assignments changed.

        The set is empty if only members changed. An exception from the callback ends watch().
        """
        self._observers.append(callback)

    def unobserve(self, callback: Observer) -> None:
        self._observers.remove(callback)

    def _on_change(self, changes: Mapping[str, KeyValue | None]) -> None:
        touched = self.apply(changes)
        for observer in list(self._observers):
            observer(set(touched))
