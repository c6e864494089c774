from dataclasses import dataclass
from itertools import count
from pathlib import Path

from gazette.protocol import consumer_pb2 as cpb
from gazette.recoverylog.memory import MemoryLog
from gazette.recoverylog.recorder import Recorder


@dataclass
class Shard:
    directory: Path
    recorder: Recorder | None
    id: str = "app/part-000"
    fqn: str = "/consumers/app/items/app/part-000"


def checkpoint(offset):
    if not offset:
        return cpb.Checkpoint()
    return cpb.Checkpoint(sources={"in": {"read_through": offset}}, ack_intents={"out": b"ack\n"})


class Primaries:
    """Opens stores as successive primaries of one shard, each in a directory of its own."""

    def __init__(self, root, open_store):
        self.log = MemoryLog()
        self.shard = None
        self._directories = (root / str(n) for n in count())
        self._open_store = open_store
        self._stores = []

    def next(self, log=None, hints=None):
        directory = next(self._directories)
        self.shard = Shard(directory, (log or self.log).take_over(directory, hints))
        self._stores.append(self._open_store(self.shard))
        return self._stores[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for store in self._stores:
            store.close()
