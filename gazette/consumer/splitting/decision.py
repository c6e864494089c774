"""The one transaction in etcd before which a shard is whole, and after which it is two."""

import logging
from collections import Counter

import msgspec

from gazette.allocator.state import Member, MemberId
from gazette.consumer.losses.record import Accepted
from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.setup.keys import name_in
from gazette.consumer.setup.ranges import RangeRecord, range_key, range_of, recording, root_of
from gazette.consumer.setup.scheme import ShardAssignment, ShardView, knows_ranges, primary_of
from gazette.consumer.setup.specs import with_range
from gazette.consumer.splitting.requests import KIND, Request, attempted, pending
from gazette.errors import InvalidInput, Unavailable
from gazette.etcd.operations import (
    Check,
    CreateRevisionIs,
    Delete,
    ModRevisionIs,
    NoPutAfter,
    Op,
    Put,
)
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.protocol.recoverylog_pb2 import FSMHints
from gazette.protocol.validation import validate
from gazette.recoverylog.fork import Fork
from gazette.rpc.backoff import Backoff

_log = logging.getLogger(__name__)


def halves_of(view: ShardView, spec: ShardSpec) -> tuple[ShardSpec, ShardSpec]:
    """The parent as it will be, and the child."""
    name, root = name_in(view.root), root_of(spec)
    lower, upper = range_of(spec).parts(2)
    return with_range(name, spec, spec.id, lower), with_range(
        name, spec, upper.shard_id(root), upper
    )


def obstacle_to(view: ShardView, spec: ShardSpec) -> str:
    """Why the cluster cannot split the shard, whatever its application says."""
    if not spec.sources:
        return f"shard {spec.id} reads no topic, so it has no keys to divide"
    if spec.disable:
        return f"shard {spec.id} is disabled; enable it in its spec"
    # Its standby would not look at the hints again, and would take the shard over as a whole one.
    if old := sorted(m.suffix for m in view.members.values() if not knows_ranges(view, m)):
        return f"the release on {', '.join(old)} cannot run split shards; upgrade every consumer"
    try:
        validate(child := halves_of(view, spec)[1])
    except InvalidInput as error:
        return f"shard {spec.id} cannot be split: {error}"
    if view.get(view.item_key(child.id)) or view.get(range_key(view, child.id)):
        return f"the new half of {spec.id} would be {child.id}, and there is such a shard already"
    return ""


def home_for_child(view: ShardView, parent: str) -> Member | None:
    """The member with the fewest primaries, and of those rather not the parent's."""
    coming = Counter[MemberId]()
    for shard_id in view.names_of(KIND):
        request = pending(view, shard_id)
        if shard_id != parent and request and (attempt := request.wish.attempt):
            coming[attempt.zone, attempt.suffix] += 1
    primary = primary_of(view, parent)
    return min(
        (
            member
            for member in view.members.values()
            if len(view.assigned_to(*member.id)) + coming[member.id] < member.effective_limit
        ),
        key=lambda member: (
            (view.primary_counts[member.id] + coming[member.id] + 1) / member.limit,
            primary is not None and primary.member_id == member.id,
            member.id,
        ),
        default=None,
    )


async def decide(view: ShardView, owner: ShardAssignment, mark: int, forked: Fork | None) -> None:
    """Returns once the view shows that the attempt is over, one way or the other."""
    backoff = Backoff()
    while request := attempted(view, owner.item_id, mark):
        try:
            await _try(request, owner, mark, forked)
        except Unavailable as error:
            _log.warning("shard %s waits to learn whether it has split: %s", owner.item_id, error)
            await backoff.wait()
        except InvalidInput as error:
            await request.start_over(f"etcd refuses it: {error}")


async def _try(request: Request, owner: ShardAssignment, mark: int, forked: Fork | None) -> None:
    view = request.view
    accepted = await Accepted.load(view, owner.item_id)
    seen, item = view.revision, view.items.get(owner.item_id)
    home = request.wish.attempt.member(view) if request.wish.attempt else None
    if item is None or home is None or obstacle_to(view, item.spec):
        await request.start_over()
        return
    parent, child = halves_of(view, item.spec)
    checks: list[Check] = [
        request.unchanged,
        CreateRevisionIs(owner.key, owner.create_revision),
        ModRevisionIs(item.key, item.mod_revision),
        CreateRevisionIs(view.item_key(child.id), 0),
        CreateRevisionIs(home.key, home.create_revision),
        NoPutAfter(f"{view.root}/members/", seen),
    ]
    ours, theirs = StoredHints(view.etcd, parent), StoredHints(view.etcd, child)
    origin = RangeRecord(str(range_of(child)))
    if forked is not None:
        origin = msgspec.structs.replace(origin, mark=mark, offset=forked.offset)
    writes: list[Op] = [
        Delete(request.key),
        *(Put(view.item_key(half.id), half.SerializeToString()) for half in (parent, child)),
        recording(view, parent.id, RangeRecord(str(range_of(parent)))),
        recording(view, child.id, origin),
        ours.storing(forked.parent.fsm.hints() if forked else FSMHints(log=ours.log)),
        *theirs.starting_over(forked.hints if forked else FSMHints(log=theirs.log)),
        Put(Accepted.key_of(view, child.id), accepted.storing()[1].value),
        Put(view.assignment_key(child.id, home.id, 0), b"", home.lease),
    ]
    result = await view.etcd.txn(checks, writes)
    await view.wait_for(result.revision if result.succeeded else seen + 1)
    if result.succeeded:
        _log.info("shard %s has split, and %s starts on %s", parent.id, child.id, home.suffix)
