"""What all the shards of one process share."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gazette.consumer.config import ConsumerConfig
from gazette.consumer.scheme import ShardView
from gazette.consumer.threads import Turns
from gazette.consumer.wiring import Wiring
from gazette.fragment.stores import Stores
from gazette.journal.client import JournalClient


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
