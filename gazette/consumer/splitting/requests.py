"""A wish to split a shard, kept in etcd until it is carried out or withdrawn."""

from dataclasses import dataclass

import msgspec

from gazette.allocator.state import Member
from gazette.consumer.setup.scheme import ShardView
from gazette.etcd.operations import Delete, ModRevisionIs, Put

KIND = "splits-v1"


class Attempt(msgspec.Struct, frozen=True):
    mark: int
    """Names the attempt, and is the author of its mark in the parent's log."""
    zone: str
    suffix: str
    joined: int
    """With the two above, the member that warms the child: the revision that made its key."""

    def member(self, view: ShardView) -> Member | None:
        found = view.members.get((self.zone, self.suffix))
        return found if found and found.create_revision == self.joined else None


class Wish(msgspec.Struct, frozen=True, omit_defaults=True):
    keys: str
    """The range to be divided, so that a wish which comes late divides no half again."""
    attempt: Attempt | None = None
    unplayed: int = 0
    """Bytes of the log that the child's copy has yet to play."""
    is_warm: bool = False
    error: str = ""
    """Why it has been given up."""


@dataclass(frozen=True)
class Request:
    """Every change is conditional on its revision, and so is the decision."""

    view: ShardView
    shard_id: str
    revision: int
    wish: Wish

    @property
    def key(self) -> str:
        return request_key(self.view, self.shard_id)

    @property
    def unchanged(self) -> ModRevisionIs:
        return ModRevisionIs(self.key, self.revision)

    async def replace(self, wish: Wish | None) -> bool:
        """Whether it was still as we saw it. Either way, the view has moved past that."""
        write = Delete(self.key) if wish is None else Put(self.key, msgspec.json.encode(wish))
        result = await self.view.etcd.txn([self.unchanged], [write])
        await self.view.wait_for(result.revision)
        return result.succeeded

    async def start_over(self, error: str = "") -> bool:
        return await self.replace(Wish(self.wish.keys, error=error))


def request_key(view: ShardView, shard_id: str) -> str:
    return f"{view.root}/{KIND}/{shard_id}"


def request_of(view: ShardView, shard_id: str) -> Request | None:
    """Also one that has been given up."""
    if (found := view.get(request_key(view, shard_id))) is None:
        return None
    try:
        wish = msgspec.json.decode(found.value, type=Wish)
    except msgspec.DecodeError as error:
        wish = Wish("", error=f"etcd's key {found.key} is damaged: {error}")
    return Request(view, shard_id, found.mod_revision, wish)


def pending(view: ShardView, shard_id: str) -> Request | None:
    request = request_of(view, shard_id)
    return request if request and not request.wish.error else None


def attempted(view: ShardView, shard_id: str, mark: int) -> Request | None:
    """The request, as long as that is its attempt."""
    request = pending(view, shard_id)
    attempt = request.wish.attempt if request else None
    return request if attempt and attempt.mark == mark else None


async def end_attempt(view: ShardView, shard_id: str) -> None:
    """A decision that got no answer may still be on its way. After this, it is shown or void."""
    while (request := pending(view, shard_id)) and request.wish.attempt:
        await request.start_over()
