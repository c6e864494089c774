"""What etcd knows of the applications, whether or not they are running."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from gazette.allocator.view import ClusterView
from gazette.consumer.query.chain import sources_of
from gazette.consumer.query.neighbours import decode_journals
from gazette.consumer.setup import keys
from gazette.consumer.setup.dealing import record_of
from gazette.consumer.setup.scheme import ShardScheme, ShardView
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import KeyValue
from gazette.message.lifecycle import topic_of


@dataclass(frozen=True)
class Installed:
    name: str
    view: ShardView
    """As it was when this was read."""
    outputs: Set[str]
    """Journals. Empty if it has run only on the first release."""

    @property
    def consumers(self) -> list[str]:
        return sorted(member.suffix for member in self.view.members.values())

    @property
    def inputs(self) -> set[str]:
        """The journals, or whole topics, in which its state may have offsets."""
        record = record_of(self.view)
        lookups = _journals(self.view.get(f"{self.view.root}/{keys.LOOKUPS}"))
        topics = (name for name, each in record.sources.items() if not each.selector)
        return sources_of(self.view, self.view.items).union(lookups, record.places, topics)

    @property
    def state(self) -> str:
        if self.has(keys.ERASING):
            return "erasing"
        if self.consumers:
            return "running"
        return "backfilling" if self.has(keys.BACKFILL) else "stopped"

    def has(self, key: str) -> bool:
        return self.view.get(f"{self.view.root}/{key}") is not None


async def list_applications(etcd: EtcdClient, wanted: str = "") -> list[Installed]:
    """The `wanted` one counts even if only its hints are left, as on the first release."""
    outputs = {kv.key.removeprefix(keys.OUTPUTS): kv for kv in await etcd.get_prefix(keys.OUTPUTS)}
    roots = {
        kv.key.removeprefix(keys.ROOTS).split("/")[0] for kv in await etcd.get_prefix(keys.ROOTS)
    }
    if wanted and "/" not in wanted and await etcd.get_prefix(f"{keys.hints_stem(wanted)}/"):
        roots.add(wanted)
    found = []
    for name in sorted(roots | outputs.keys()):
        await (view := ClusterView(etcd, keys.etcd_root(name), ShardScheme())).load()
        found.append(Installed(name, view, _journals(outputs.get(name))))
    return found


def topics_in(journals: Iterable[str]) -> list[str]:
    """A journal that is no topic's partition stands for itself."""
    return sorted({topic_of(journal) or journal for journal in journals})


def readers_of(topic: str, applications: Iterable[Installed]) -> list[Installed]:
    return [each for each in applications if topic in topics_in(each.inputs)]


def writers_of(topic: str, applications: Iterable[Installed]) -> list[Installed]:
    return [each for each in applications if topic in topics_in(each.outputs)]


def _journals(stored: KeyValue | None) -> frozenset[str]:
    return decode_journals(stored.key, stored.value) if stored else frozenset()
