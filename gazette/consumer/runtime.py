"""What all the shards of one process share."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gazette.allocator.whereabouts import may_be_wanted
from gazette.consumer.config import ConsumerConfig
from gazette.consumer.losses.outputs import Resets
from gazette.consumer.setup.scheme import ShardView
from gazette.consumer.setup.wiring import Wiring
from gazette.consumer.txn.threads import Turns
from gazette.errors import InvalidInput
from gazette.fragment.stores import Stores
from gazette.journal.client import JournalClient

_WHEREABOUTS = "whereabouts"


@dataclass(frozen=True)
class Runtime:
    wiring: Wiring
    view: ShardView
    client: JournalClient
    turns: Turns
    directory: Path
    config: ConsumerConfig = field(default_factory=ConsumerConfig)

    @cached_property
    def blob_stores(self) -> Stores:
        return Stores(self.config.file_root)

    @cached_property
    def resets(self) -> Resets:
        return Resets(self.client)

    @property
    def output_journals(self) -> list[str]:
        """With that of the dead letters."""
        topics = [*self.wiring.outputs.values(), *filter(None, [self.wiring.dead_letters])]
        return [journal for partitions in topics for journal in partitions.journals]

    @cached_property
    def whereabouts(self) -> Path:
        """Where the shards say what they are doing, for the keeper."""
        (folder := self.directory / _WHEREABOUTS).mkdir()
        return folder


_PREFIX = "gazette-consumer-"
_LOCKED = "locked"


@contextlib.contextmanager
def scratch_directory(parent: Path | None) -> Iterator[Path]:
    """A private folder under `parent` (by default the temporary one), locked while in use."""
    parent = parent or Path(tempfile.gettempdir())
    try:
        parent.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    except OSError as error:
        raise InvalidInput(f"cannot keep shard files in {parent}: {error.strerror}") from error
    with _lock(directory):
        # Marked only once locked, or another process's sweep could take it for abandoned.
        (directory / _LOCKED).touch()
        _sweep(parent)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def _sweep(parent: Path) -> None:
    for other in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if (other / _LOCKED).exists():
                with _lock(other):
                    _remove_abandoned(other)


def _remove_abandoned(directory: Path) -> None:
    """All but the record of where its process died, while the next primaries may still want it."""
    if not may_be_wanted(directory / _WHEREABOUTS):
        return shutil.rmtree(directory)
    for shard_files in directory.glob("*/"):
        if shard_files.name not in (_WHEREABOUTS, _LOCKED):
            shutil.rmtree(shard_files)


@contextlib.contextmanager
def _lock(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
