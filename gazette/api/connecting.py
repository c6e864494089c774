"""Which connection a client has: to brokers, or to a store alone."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from gazette.api.connection import DEFAULT_BROKER, Connection
from gazette.errors import InvalidInput
from gazette.journal.client import JournalClient
from gazette.rpc.security import Security

if TYPE_CHECKING:
    from gazette.bucket.stores import Paths


def connector(
    journals: Callable[[], JournalClient],
    broker: str,
    path: "Paths | None",
    patience: float | None,
    consumer: str | None,
    security: Security,
) -> Callable[[], Connection]:
    """What makes a client's connection, and a new one after a fork."""
    if path is None:
        return lambda: Connection(journals(), consumer, security)
    if broker != DEFAULT_BROKER:
        raise InvalidInput("give the client either a broker or a path")
    from gazette.api.bucket import BucketConnection  # Loads the codecs.

    return lambda: BucketConnection(path, patience, consumer, security)
