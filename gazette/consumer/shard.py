"""What an application is told about the shard that it runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gazette.message.ranges import WHOLE, KeyRange

if TYPE_CHECKING:
    from gazette.recoverylog.recorder import Recorder
    from gazette.store.owners import Owners


@dataclass(frozen=True)
class Shard:
    """One share of an application's input, with the state that belongs to it."""

    id: str
    fqn: str
    """The shard's key in etcd, which no other application's shard has."""
    sources: tuple[str, ...]
    """The journals that it reads."""
    directory: Path
    """Where its store keeps files. Only what the store records outlives the process."""
    recorder: Recorder | None
    """Writes the recovery log; None if the shard has no log."""
    key_range: KeyRange = WHOLE
    """The keys of those journals that are its own: all of them, unless it has been split."""
    _owners: Owners | None = field(default=None, repr=False, compare=False)
