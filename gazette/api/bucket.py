"""The connection of a client that has a `path` and no broker."""

from gazette.api.connection import Connection
from gazette.bucket.client import BucketClient, open_topic
from gazette.bucket.stores import Bucket, Paths
from gazette.errors import InvalidInput
from gazette.journal.client import JournalClient
from gazette.message.partitions import Partitions
from gazette.message.record.rules import Use
from gazette.message.topic import Topic
from gazette.message.types import M
from gazette.rpc.security import Security


class BucketConnection(Connection):
    def __init__(
        self, path: Paths, patience: float | None, consumer: str | None, security: Security
    ) -> None:
        self._bucket, self._patience = Bucket(path), patience
        super().__init__(BucketClient(self._bucket), consumer, security)

    async def resolve(self, topic: Topic[M], use: Use) -> Partitions[M]:
        raise InvalidInput("a client with a path only reads; to publish, make one with a broker")

    async def _begin_read(self, topic: Topic[M]) -> tuple[JournalClient, Partitions[M]]:
        """Each read starts afresh, as the topic may have been made anew since the last."""
        self._check_topic(topic)
        return await open_topic(self._bucket, topic, self._patience)
