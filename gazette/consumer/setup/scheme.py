"""How shards, consumers and replica statuses look to the allocator."""

from collections.abc import Sequence

from google.protobuf.message import DecodeError

from gazette.allocator.state import Assignment, Member
from gazette.allocator.view import ClusterView
from gazette.errors import InvalidInput
from gazette.message.ranges import LABEL, KeyRange
from gazette.protocol import labels
from gazette.protocol.broker_pb2 import ProcessSpec
from gazette.protocol.consumer_pb2 import ConsumerSpec, ReplicaStatus, ShardSpec
from gazette.protocol.validation import parse_valid

ShardView = ClusterView[ShardSpec, ReplicaStatus]
ShardAssignment = Assignment[ReplicaStatus]


MAX_STANDBYS = 3


class ShardScheme:
    def decode_item(self, id: str, raw: bytes) -> ShardSpec:
        spec = parse_valid(ShardSpec, raw)
        if spec.id != id:
            raise InvalidInput(f"the spec of shard {id!r} calls itself {spec.id!r}")
        for text in labels.values_of(spec.labels, LABEL):
            KeyRange.parse(text)
        return spec

    def decode_assignment(self, raw: bytes) -> ReplicaStatus:
        return parse_valid(ReplicaStatus, raw)

    def decode_member(self, raw: bytes) -> tuple[ProcessSpec, int, bool]:
        spec = parse_valid(ConsumerSpec, raw)
        return spec.process_spec, spec.shard_limit, spec.exiting

    def encode_member(self, process: ProcessSpec, limit: int, exiting: bool) -> bytes:
        spec = ConsumerSpec(process_spec=process, shard_limit=limit, exiting=exiting)
        spec.knows_key_ranges = True
        return spec.SerializeToString()

    def replication(self, spec: ShardSpec) -> int:
        return 0 if spec.disable else 1 + min(spec.hot_standbys, MAX_STANDBYS)

    def is_consistent(
        self, assignment: ShardAssignment, all_of_item: Sequence[ShardAssignment]
    ) -> bool:
        if assignment.value.code == ReplicaStatus.FAILED:
            # With its primary failed too, there is nothing to protect, so the shard may move.
            return any(a.slot == 0 and a.value.code == ReplicaStatus.FAILED for a in all_of_item)
        return assignment.value.code in (ReplicaStatus.STANDBY, ReplicaStatus.PRIMARY)


def primary_of(view: ShardView, shard_id: str) -> ShardAssignment | None:
    return next((a for a in view.assignments_of(shard_id) if a.slot == 0), None)


def knows_ranges(view: ShardView, member: Member) -> bool:
    found = view.get(member.key)
    try:
        return found is not None and ConsumerSpec.FromString(found.value).knows_key_ranges
    except DecodeError:
        return False


def recovery_log_of(spec: ShardSpec) -> str | None:
    return f"{spec.recovery_log_prefix}/{spec.id}" if spec.recovery_log_prefix else None
