"""How journals, brokers and their assignments are stored in etcd."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from google.protobuf.message import DecodeError

from gazette.allocator.state import Assignment
from gazette.allocator.view import ClusterView
from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.routes import empty_route, routes_equivalent
from gazette.protocol.validation import parse_valid

JournalView = ClusterView[pb.JournalSpec, pb.Route]


@dataclass(frozen=True)
class JournalScheme:
    """An assignment's value is the route on which its replicas last synchronised."""

    max_replication: int

    def decode_item(self, id: str, raw: bytes) -> pb.JournalSpec:
        spec = parse_valid(pb.JournalSpec, raw)
        if spec.name != id:
            raise InvalidInput(f"the spec of journal {id} is named {spec.name}")
        return spec

    def decode_assignment(self, raw: bytes) -> pb.Route:
        return _decode_route(raw)

    def decode_member(self, raw: bytes) -> tuple[pb.ProcessSpec, int, bool]:
        spec = parse_valid(pb.BrokerSpec, raw)
        return spec.process_spec, spec.journal_limit, spec.exiting

    def encode_member(self, process: pb.ProcessSpec, limit: int, exiting: bool) -> bytes:
        spec = pb.BrokerSpec(process_spec=process, journal_limit=limit, exiting=exiting)
        spec.keeps_epochs = True
        return spec.SerializeToString()

    def replication(self, spec: pb.JournalSpec) -> int:
        if spec.suspend.level == pb.JournalSpec.Suspend.FULL:
            return 0
        if spec.suspend.level == pb.JournalSpec.Suspend.PARTIAL:
            return 1
        return min(spec.replication, self.max_replication)

    def is_consistent(
        self, assignment: Assignment[pb.Route], all_of_item: Sequence[Assignment[pb.Route]]
    ) -> bool:
        route = _route_of(tuple((a.zone, a.suffix, a.slot) for a in all_of_item))
        return all(routes_equivalent(a.value, route) for a in all_of_item)


def may_have_spools(spec: pb.JournalSpec) -> bool:
    """A suspended journal's end is in its spec. Any other's is known only to its replicas."""
    return spec.suspend.level == pb.JournalSpec.Suspend.NONE


def keeps_epochs(member: bytes) -> bool:
    """Go's brokers do not, nor do those of our first release."""
    try:
        return pb.BrokerSpec.FromString(member).keeps_epochs
    except DecodeError:
        return False


# Many journals have the same few routes. The messages are shared, so nobody alters them.
@lru_cache(1024)
def _decode_route(raw: bytes) -> pb.Route:
    return parse_valid(pb.Route, raw) if raw else empty_route()


@lru_cache(1024)
def _route_of(holders: tuple[tuple[str, str, int], ...]) -> pb.Route:
    return pb.Route(
        members=[pb.ProcessSpec.ID(zone=zone, suffix=suffix) for zone, suffix, _ in holders],
        primary=next((i for i, (_, _, slot) in enumerate(holders) if slot == 0), -1),
    )
