"""The message base class, and the envelope that says where a message came from."""

from dataclasses import dataclass
from typing import Generic, TypeVar
from uuid import UUID

import msgspec

M = TypeVar("M")


class Message(msgspec.Struct):
    """Subclass this and annotate the fields. The UUID is not one of them: the framing adds it."""


@dataclass(frozen=True, slots=True)
class Envelope(Generic[M]):
    """A message with its journal and byte range. `uuid` is None if it carried none of version 1."""

    journal: str
    begin: int
    end: int
    uuid: UUID | None
    message: M
