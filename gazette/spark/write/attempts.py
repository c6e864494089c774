"""What task attempts leave to the driver, and the bytes that settle them. No I/O.

Each attempt has a producer of its own, which readers would remember for a day. So the append that
commits a producer also retires it: a second ACK, dated 1970, rewinds its clock. Our readers
know that date, and Go Gazette's take the producer for an idle one.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gazette.errors import InvalidInput
from gazette.message.framing.base import Framing
from gazette.message.sequencing.source import YARDSTICK, YARDSTICK_CLOCK
from gazette.message.uuids import RETIRED

# Go's readers drop a transaction that has been open for a day. The rest is a margin for skew.
LONGEST_WRITE_HOURS = 23


@dataclass(frozen=True)
class Tally:
    """Of some rows, in whatever order and tasks. It tells a rerun's rows from the first run's."""

    rows: int = 0
    checksum: int = 0

    @classmethod
    def of(cls, encoded: bytes | list[bytes]) -> "Tally":
        """Of JSON lines, or of a list of frames."""
        rows = encoded.splitlines() if isinstance(encoded, bytes) else encoded
        return cls(len(rows), sum(map(zlib.crc32, rows)) % 2**32)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.rows + other.rows, (self.checksum + other.checksum) % 2**32)


@dataclass(frozen=True)
class Attempt:
    producer: int
    began_at: float
    acks: dict[str, bytes]
    retried: bool
    """An append went unanswered, so a copy of it may still land."""
    query: str = ""
    """The id of its streaming query."""
    tally: Tally = Tally()


def commit_intents(
    attempts: Iterable[Attempt], framing: Framing, *, retire: bool
) -> dict[str, bytes]:
    """For each journal, what commits the attempts. It may be appended any number of times."""
    acks: dict[str, list[bytes]] = defaultdict(list)
    finished = []
    for attempt in attempts:
        for journal, ack in attempt.acks.items():
            acks[journal].append(ack)
        # Only a reader that remembers the producer could tell a late copy from new messages.
        if retire and not attempt.retried:
            finished.append(attempt)
    retirements = rollback_intents(finished, framing)
    return {journal: b"".join(acks[journal]) + retirements.get(journal, b"") for journal in acks}


def rollback_intents(attempts: Iterable[Attempt], framing: Framing) -> dict[str, bytes]:
    """For each journal, what discards anything pending of the attempts, and retires them."""
    frames: dict[str, list[bytes]] = defaultdict(lambda: [framing.ack(YARDSTICK_CLOCK, YARDSTICK)])
    for attempt in attempts:
        for journal in attempt.acks:
            frames[journal].append(framing.ack(RETIRED, attempt.producer))
    return {journal: b"".join(parts) for journal, parts in frames.items()}


def check_age(attempts: Sequence[Attempt], now: float) -> None:
    hours = (now - min((each.began_at for each in attempts if each.acks), default=now)) / 3600
    if hours > LONGEST_WRITE_HOURS:
        raise InvalidInput(
            f"the write began {hours:.0f} hours ago, so readers may have dropped its first rows; "
            f"none is committed. Split it into writes of under {LONGEST_WRITE_HOURS} hours"
        )
