"""Items, members and assignments, and the keys that hold them. No I/O."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from google.protobuf.message import DecodeError

from gazette.allocator.standing import Standing, standing_of
from gazette.errors import InvalidInput
from gazette.etcd.operations import KeyValue
from gazette.protocol import broker_pb2 as pb

log = logging.getLogger(__name__)

S = TypeVar("S")
V = TypeVar("V")
MemberId = tuple[str, str]  # Zone and suffix.


@dataclass(frozen=True)
class Item(Generic[S]):
    key: str
    id: str
    spec: S
    create_revision: int
    mod_revision: int


@dataclass(frozen=True)
class Member:
    key: str
    zone: str
    suffix: str
    endpoint: str
    limit: int
    exiting: bool
    create_revision: int
    mod_revision: int
    lease: int
    standing: Standing = Standing.ALOOF

    @property
    def id(self) -> MemberId:
        return self.zone, self.suffix

    @property
    def effective_limit(self) -> int:
        """None is wanted on an exiting member. What nobody else can take stays there even so."""
        return 0 if self.exiting else self.limit


@dataclass(frozen=True)
class Assignment(Generic[V]):
    key: str
    item_id: str
    zone: str
    suffix: str
    slot: int  # 0 is the primary.
    value: V
    create_revision: int
    mod_revision: int
    lease: int
    raw: bytes = b""  # The value as stored, which a move to another slot carries over.

    @property
    def member_id(self) -> MemberId:
        return self.zone, self.suffix


class Scheme(Protocol[S, V]):
    """What the values mean. A decoder raises InvalidInput to have a value ignored."""

    def decode_item(self, id: str, raw: bytes, /) -> S: ...

    def decode_assignment(self, raw: bytes, /) -> V:
        """Must accept the empty value, with which every assignment starts."""

    def decode_member(self, raw: bytes, /) -> tuple[pb.ProcessSpec, int, bool]:
        """The process, its limit, and whether it is exiting."""

    def encode_member(self, process: pb.ProcessSpec, limit: int, exiting: bool, /) -> bytes: ...

    def replication(self, spec: S, /) -> int: ...

    def is_consistent(
        self, assignment: Assignment[V], all_of_item: Sequence[Assignment[V]], /
    ) -> bool:
        """Whether this replica could stand in for the others."""


class ClusterState(Generic[S, V]):
    """The decoded keys under one root, indexed by item and by member."""

    def __init__(self, root: str, scheme: Scheme[S, V]) -> None:
        self.root = root.rstrip("/")
        self.scheme = scheme
        self.items: dict[str, Item[S]] = {}
        self.members: dict[MemberId, Member] = {}
        self.primary_counts: Counter[MemberId] = Counter()
        # Items whose key exists but never held a valid spec: neither to serve nor to clear away.
        self.unreadable_items: set[str] = set()
        self.changes_applied = 0
        self.member_changes = 0
        self._by_item: dict[str, tuple[Assignment[V], ...]] = {}
        self._by_member: dict[MemberId, dict[str, Assignment[V]]] = {}
        self._by_kind: dict[str, dict[str, None]] = {}

    def item_key(self, item_id: str) -> str:
        return f"{self.root}/items/{item_id}"

    def member_key(self, zone: str, suffix: str) -> str:
        return f"{self.root}/members/{zone}#{suffix}"

    def assignment_key(self, item_id: str, member: MemberId, slot: int) -> str:
        return f"{self.root}/assign/{item_id}#{member[0]}#{member[1]}#{slot}"

    def assignments_of(self, item_id: str) -> Sequence[Assignment[V]]:
        """In key order."""
        return self._by_item.get(item_id, ())

    def assigned_to(self, zone: str, suffix: str) -> Mapping[str, Assignment[V]]:
        """By item id. The mapping changes with the state: copy it to keep it across an await."""
        return self._by_member.get((zone, suffix), {})

    def names_of(self, kind: str) -> Collection[str]:
        """Of the keys in a folder of the root that is not the allocator's."""
        return self._by_kind.get(kind, {}).keys()

    def item_ids(self) -> set[str]:
        """Every item, and every deleted one that still has assignments."""
        return self.items.keys() | self._by_item.keys()

    def leader(self) -> Member | None:
        return min(self.members.values(), key=lambda m: (m.create_revision, m.key), default=None)

    def route_of(self, item_id: str) -> pb.Route:
        route = pb.Route(primary=-1)
        for index, assignment in enumerate(self.assignments_of(item_id)):
            member = self.members.get(assignment.member_id)
            route.members.add(zone=assignment.zone, suffix=assignment.suffix)
            route.endpoints.append(member.endpoint if member else "")
            if assignment.slot == 0:
                route.primary = index
        return route

    def apply(self, changes: Mapping[str, KeyValue | None]) -> set[str]:
        """Take in changed keys (None if deleted), and return the ids of the items they touch.

        An undecodable value leaves the earlier one in place, but under the new revision, or
        every check against that key would fail from then on.
        """
        touched = set()
        for key, kv in changes.items():
            kind, _, name = key[len(self.root) + 1 :].partition("/")
            try:
                if kind == "items":
                    touched.add(name)
                    self._apply_item(name, kv)
                elif kind == "members":
                    self._apply_member(name, kv)
                elif kind == "assign":
                    touched.add(name.partition("#")[0])
                    self._apply_assignment(key, name, kv)
                elif kv is None:
                    self._by_kind.get(kind, {}).pop(name, None)
                else:
                    self._by_kind.setdefault(kind, {})[name] = None
            except (InvalidInput, DecodeError) as error:
                log.error("ignoring the value of etcd key %r: %s", key, error)
        self.changes_applied += 1
        return touched

    def _apply_item(self, item_id: str, kv: KeyValue | None) -> None:
        earlier = self.items.get(item_id)
        if kv is None:
            self.items.pop(item_id, None)
            self.unreadable_items.discard(item_id)
            return
        try:
            check_name_part(item_id, "an item's id")
            spec = self.scheme.decode_item(item_id, kv.value)
        except (InvalidInput, DecodeError):
            if earlier:
                self.items[item_id] = replace(earlier, mod_revision=kv.mod_revision)
            else:
                self.unreadable_items.add(item_id)
            raise
        self.unreadable_items.discard(item_id)
        self.items[item_id] = Item(kv.key, item_id, spec, kv.create_revision, kv.mod_revision)

    def _apply_member(self, name: str, kv: KeyValue | None) -> None:
        zone, _, suffix = name.partition("#")
        earlier = self.members.pop((zone, suffix), None)
        self.member_changes += 1
        if kv is None:
            return
        stamp = (kv.create_revision, kv.mod_revision, kv.lease)
        standing = standing_of(kv.value)
        if earlier:
            spec = (earlier.endpoint, earlier.limit, earlier.exiting)
            self.members[zone, suffix] = Member(kv.key, zone, suffix, *spec, *stamp, standing)
        process, limit, exiting = self.scheme.decode_member(kv.value)
        if (process.id.zone, process.id.suffix) != (zone, suffix):
            raise InvalidInput(f"it describes {process.id.zone}#{process.id.suffix}")
        spec = (process.endpoint, limit, exiting)
        self.members[zone, suffix] = Member(kv.key, zone, suffix, *spec, *stamp, standing)

    def _apply_assignment(self, key: str, name: str, kv: KeyValue | None) -> None:
        parts = name.split("#")
        if len(parts) != 4 or not (parts[3].isascii() and parts[3].isdigit()):
            if kv is None:
                return
            raise InvalidInput("the key must end in <item>#<zone>#<suffix>#<slot>")
        item_id, zone, suffix, slot = parts[0], parts[1], parts[2], int(parts[3])
        current = {a.key: a for a in self.assignments_of(item_id)}
        earlier = current.pop(key, None)
        self.primary_counts[zone, suffix] += (slot == 0) * (bool(kv) - bool(earlier))
        if kv is not None:
            try:
                value = self.scheme.decode_assignment(kv.value)
            except (InvalidInput, DecodeError) as error:
                log.error("ignoring the value of etcd key %r: %s", key, error)
                # The key holds its slot whatever its value is.
                value = earlier.value if earlier else self.scheme.decode_assignment(b"")
            stamp = (kv.create_revision, kv.mod_revision, kv.lease)
            current[key] = Assignment(key, item_id, zone, suffix, slot, value, *stamp, kv.value)
        self._index(item_id, (zone, suffix), tuple(current[k] for k in sorted(current)))

    def _index(self, item_id: str, member: MemberId, of_item: tuple[Assignment[V], ...]) -> None:
        self._by_item[item_id] = of_item
        if not of_item:
            del self._by_item[item_id]
        held = self._by_member.setdefault(member, {})
        held.pop(item_id, None)
        held.update((item_id, a) for a in of_item if a.member_id == member)
        if not held:
            del self._by_member[member], self.primary_counts[member]


def check_name_part(text: str, what: str) -> None:
    """Keys then sort as their parts do, and split in only one way."""
    if not text or min(text) <= "#":
        raise InvalidInput(
            f"{what} must not be empty or hold a space, a control character, '!', '\"' or '#':"
            f" {text!r}"
        )
