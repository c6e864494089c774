"""Dead letters and the requests to redrive them, as they appear in their topics."""

from datetime import datetime
from typing import Any

from gazette.errors import DataError
from gazette.message.topic import Topic
from gazette.message.types import Message

VERSION = 1
# In base64, with the traceback beside it, this still fits in one message.
MAX_RAW_BYTES = 11 << 20


class DeadLetter(Message, frozen=True):  # type: ignore[misc]
    """Input that an application could not decode or handle."""

    shard: str
    journal: str
    offset: int
    end: int
    attempt: int
    """1 at first, and one more for each redrive that failed."""
    failed_at: datetime
    error: str
    traceback: str
    raw: bytes
    """The journal's bytes from `offset` to `end`, but no more than 11 MiB."""
    version: int = VERSION

    @property
    def id(self) -> str:
        return f"{self.journal}:{self.offset}"

    @property
    def is_whole(self) -> bool:
        return len(self.raw) == self.end - self.offset

    @staticmethod
    def topic(application: str) -> "Topic[DeadLetter]":
        """The dead letters of the application of that name."""
        return Topic(f"dead-letters/{application}", DeadLetter)


class Redrive(Message):
    """Asks one shard to settle one dead letter. Repeating it does nothing."""

    shard: str
    journal: str
    offset: int
    attempt: int
    raw: bytes | None
    """What to consume. None discards the letter."""
    version: int = VERSION

    @classmethod
    def of(cls, letter: DeadLetter, *, discard: bool = False) -> "Redrive":
        raw = None if discard else letter.raw
        return cls(letter.shard, letter.journal, letter.offset, letter.attempt, raw)

    @staticmethod
    def topic(application: str) -> "Topic[Redrive]":
        """Only that application reads it, so no other reader of a source sees a message twice."""
        return Topic(f"redrives/{application}", Redrive)


def identity(record: DeadLetter | Redrive) -> tuple[str, str, int, int]:
    """Equal for a letter and the requests that settle it."""
    return record.shard, record.journal, record.offset, record.attempt


def check_version(version: Any, place: str) -> None:
    if version != VERSION:
        raise DataError(
            f"{place} has version {version!r}, and this release reads only {VERSION}; "
            "upgrade Gazette"
        )
