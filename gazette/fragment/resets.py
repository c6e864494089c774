"""Where a journal goes on after a reset of its head, and how to know the gap that this leaves.

Nobody knows how far the lost bytes reached, so a reset jumps further than they could have, to a
round number. The gap is then known by its offsets alone, even to a reader of the bare store.
"""

from collections.abc import Iterable

Gap = tuple[int, int]

STRIDE = 10**12
MOST_UNRECORDED = STRIDE // 4
"""No journal gets this far past the furthest offset that its store or etcd knows of."""


def after_reset(known: int) -> int:
    """Given the furthest offset that a journal is known to have reached."""
    return -(-(known + 2 * MOST_UNRECORDED) // STRIDE) * STRIDE


def is_reset_gap(begin: int, end: int) -> bool:
    """`begin` may be any offset of the lost bytes, as a reader may have seen some of them."""
    return end % STRIDE == 0 and end - begin >= MOST_UNRECORDED


def gaps_between(held: Iterable[Gap], head: int) -> list[Gap]:
    """What a journal lacks below its head, given the ranges of its fragments in order."""
    gaps, offset = [], 0
    for begin, end in (*held, (head, head)):
        if offset < min(begin, head):
            gaps.append((offset, min(begin, head)))
        offset = max(offset, end)
    return gaps


def is_within(begin: int, end: int, gaps: Iterable[Gap]) -> bool:
    return any(low <= begin and end <= high for low, high in gaps)
