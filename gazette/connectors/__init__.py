"""Exactly-once connectors to other systems. Each is an application underneath.

Start with `source.py` and `sink.py`, on which the others are built.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gazette.connectors.batch import Batch, Rejected
    from gazette.connectors.bucket import BucketSource
    from gazette.connectors.files.source import FileSource
    from gazette.connectors.kafka.records import KafkaRecord
    from gazette.connectors.kafka.sink import KafkaSink
    from gazette.connectors.kafka.source import KafkaSource
    from gazette.connectors.postgres.source import PostgresSource
    from gazette.connectors.sink import Sink
    from gazette.connectors.source import Source

__all__ = [
    "Batch",
    "BucketSource",
    "FileSource",
    "KafkaRecord",
    "KafkaSink",
    "KafkaSource",
    "PostgresSource",
    "Rejected",
    "Sink",
    "Source",
]

# Each connector's library loads only for those who use it.
_MODULES = {
    "Batch": "batch",
    "BucketSource": "bucket",
    "FileSource": "files.source",
    "KafkaRecord": "kafka.records",
    "KafkaSink": "kafka.sink",
    "KafkaSource": "kafka.source",
    "PostgresSource": "postgres.source",
    "Rejected": "batch",
    "Sink": "sink",
    "Source": "source",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
