"""Serves `gazctl shards split`: checks a wish, records it, and says how far it has come."""

from collections.abc import Awaitable, Callable

from gazette.consumer.setup.ranges import range_of, root_of
from gazette.consumer.setup.scheme import ShardView, primary_of
from gazette.consumer.splitting.decision import home_for_child, obstacle_to
from gazette.consumer.splitting.requests import Request, Wish, pending, request_of
from gazette.errors import Conflict, InvalidInput, Unavailable
from gazette.message.ranges import KeyRange
from gazette.protocol.consumer_pb2 import ReplicaStatus, ShardSpec
from gazette.protocol.extension_pb2 import SplitRequest, SplitResponse


def needs_primary(view: ShardView, spec: ShardSpec, request: SplitRequest) -> bool:
    """Only the open store can tell whether the application has said enough."""
    if request.action not in (SplitRequest.CHECK, SplitRequest.START):
        return False
    if _has_split(spec, request) or pending(view, spec.id):
        return False
    if obstacle := obstacle_to(view, spec) or _failure_of(view, spec.id):
        raise InvalidInput(obstacle)
    if home_for_child(view, spec.id) is None:
        raise InvalidInput(
            f"no consumer has room for a half of {spec.id}; start one, or raise --consumer.limit"
        )
    return True


async def admit(
    view: ShardView, spec: ShardSpec, request: SplitRequest, ask: Callable[[], Awaitable[str]]
) -> None:
    """At the shard's primary. `ask` gives the application's refusal."""
    earlier = request_of(view, spec.id) or Request(view, spec.id, 0, Wish(""))
    if refusal := await ask():
        raise InvalidInput(refusal)
    wish = Wish(request.key_range)
    if request.action == SplitRequest.START and not await earlier.replace(wish):
        raise Unavailable(f"somebody else has just asked about the split of {spec.id}")


async def withdraw(view: ShardView, shard_id: str) -> None:
    while request := request_of(view, shard_id):
        await request.replace(None)


def describe(view: ShardView, spec: ShardSpec, request: SplitRequest) -> SplitResponse:
    halves = KeyRange.parse(request.key_range).parts(2)
    response = SplitResponse(
        halves=[
            SplitResponse.Half(shard=keys.shard_id(root_of(spec)), key_range=str(keys))
            for keys in halves
        ],
        revision=view.revision,
    )
    for half in response.halves:
        primary = primary_of(view, half.shard)
        half.consumer = primary.suffix if primary else ""
    found = request_of(view, spec.id)
    if _has_split(spec, request):
        starting = [half.shard for half in response.halves if not _runs(view, half.shard)]
        response.state = SplitResponse.STARTING if starting else SplitResponse.SPLIT
        response.error = next(filter(None, (_failure_of(view, id) for id in starting)), "")
        response.stage = f"has split, and waits for {' and '.join(starting)} to start"
    elif found is None:
        home = home_for_child(view, spec.id)
        response.halves[1].consumer = home.suffix if home else ""
    elif found.wish.error:
        response.error = found.wish.error
    else:
        response.state = SplitResponse.PENDING
        response.error = obstacle_to(view, spec) or _failure_of(view, spec.id)
        response.stage, response.unplayed = progress_of(found), found.wish.unplayed
    return response


def progress_of(request: Request) -> str:
    view, attempt = request.view, request.wish.attempt
    if not _runs(view, request.shard_id):
        return "waits for its primary"
    if attempt is None:
        has_room = home_for_child(view, request.shard_id) is not None
        return "waits for its turn" if has_room else "waits for a consumer with room"
    if request.wish.is_warm:
        return f"is about to hand half of its keys to {attempt.suffix}"
    return f"is warming its new half on {attempt.suffix}"


def _has_split(spec: ShardSpec, request: SplitRequest) -> bool:
    asked, now = KeyRange.parse(request.key_range), range_of(spec)
    if asked.covers(now):
        return asked != now
    if now.covers(asked):
        raise Unavailable(f"this consumer has yet to hear that {spec.id} has split")
    raise Conflict(f"shard {spec.id} has the keys {now}, not {asked}; list the shards again")


def _runs(view: ShardView, shard_id: str) -> bool:
    primary = primary_of(view, shard_id)
    return primary is not None and primary.value.code == ReplicaStatus.PRIMARY


def _failure_of(view: ShardView, shard_id: str) -> str:
    primary = primary_of(view, shard_id)
    # One with a note tries again by itself.
    if primary is None or primary.value.code != ReplicaStatus.FAILED or primary.value.note:
        return ""
    return f"shard {shard_id} has failed: {'; '.join(primary.value.errors)}"
