"""Epochs and seals, and what follows from them. No I/O.

An append is acknowledged only by all replicas. So any one replica of a journal's last route is at
or past every acknowledged byte, and the epoch is the proof of which route was last.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

IDLE = -1
CUTS_REMEMBERED = 16


class Epoch(msgspec.Struct, frozen=True):
    """Recorded once its members are synchronised, and before they show or take anything more."""

    created: int  # The spec's create revision.
    number: int
    # Each replica's token, and its broker's name. Empty if a broker that keeps no epochs takes
    # part, as it may carry the journal on without a trace.
    members: dict[str, str]
    begin: int  # Every member has reached it.
    # The spec's suspend.offset under which it takes appends, or IDLE if it takes none.
    open_from: int
    registers: bytes = b""  # At `begin`, if it is idle.
    # For former members, oldest first: below which offset their bytes are the journal's.
    cuts: dict[str, int] = {}
    is_waiting: bool = False
    former_end: int = 0  # Where a deleted namesake was sealed, while this journal is still at 0.
    clear_offset: int = 0  # One that no deleted namesake has reached, for just as long.

    def has(self, token: str) -> bool:
        return token in self.members

    def is_continued_by(self, tokens: Iterable[str]) -> bool:
        """Whether these replicas know where the journal ends, or there is nobody else to ask."""
        return not self.members or any(map(self.has, tokens))

    def cuts_after(self, members: Mapping[str, str], end: int) -> dict[str, int]:
        """The cuts of a successor that takes over its bytes below `end`."""
        cuts = {token: min(cut, end) for token, cut in self.cuts.items()}
        cuts |= dict.fromkeys(self.members, end)
        return dict([each for each in cuts.items() if each[0] not in members][-CUTS_REMEMBERED:])

    @property
    def brokers(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.members.values())))


class Term(NamedTuple):
    """What a primary has recorded. While this stays the same it needs no new epoch, and no etcd."""

    led_since: int  # The create revision of its assignment.
    members: dict[str, str]
    open_from: int


class Seal(msgspec.Struct, frozen=True):
    """Where a replica ended. It takes no more, so neither can an epoch that it belongs to.

    Its tail is the bytes that it cannot tell to be on every replica. They may have been
    acknowledged, but they must not reach the store before a new epoch has taken them over.
    """

    token: str
    tail_begin: int
    end: int
    registers: bytes
    tail_sum: bytes = b""
    tail: bytes | None = b""  # None if it is too long for etcd, and is in a note.
    run: str = ""  # With the stamp, if it was read from a disk.
    stamp: int = 0


def valid_seals(
    epoch: Epoch, seals: Iterable[Seal], least_end: int, stamps: Mapping[str, int]
) -> list[Seal]:
    """The furthest first. One that ends short of what is known is from an old image of a disk."""
    valid = [
        seal
        for seal in seals
        if epoch.has(seal.token)
        and seal.end >= max(epoch.begin, least_end)
        and seal.stamp >= stamps.get(seal.run, 0)
    ]
    return sorted(valid, key=lambda seal: (-seal.end, seal.tail is None))


def idle_end(epoch: Epoch, suspend_offset: int, stored_end: int) -> int | None:
    """Where the journal ends, if that is known without any member. None if it is not.

    A suspension, or a reset of the head, raises the spec's offset and so ends the epoch.
    """
    if epoch.open_from != IDLE:
        return suspend_offset if suspend_offset > epoch.open_from else None
    # Its members' last bytes may be on nothing but their disks, or lost.
    is_whole = epoch.begin <= max(suspend_offset, stored_end)
    return max(epoch.begin, suspend_offset) if is_whole else None


def why_waiting(brokers: Iterable[str]) -> str:
    return f"it waits for one of its last brokers to return with its spool: {', '.join(brokers)}"
