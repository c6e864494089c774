"""Exactly-once, stateful stream consumers on a Gazette broker."""

import importlib
from typing import TYPE_CHECKING, Any

from gazette.errors import (
    Conflict,
    DataError,
    Fenced,
    GazetteError,
    InvalidInput,
    NotFound,
    QueryFailed,
    Unauthorized,
    Unavailable,
)

if TYPE_CHECKING:
    from gazette import connectors as connectors
    from gazette import spark as spark
    from gazette import store as store
    from gazette import testing as testing
    from gazette.api.async_client import AsyncClient
    from gazette.api.client import Client
    from gazette.consumer.application import Application
    from gazette.consumer.dead_letters.records import DeadLetter
    from gazette.consumer.handlers.shared import Shared
    from gazette.consumer.query.definition import query
    from gazette.consumer.service import serve
    from gazette.consumer.shard import Shard
    from gazette.consumer.transaction import Transaction
    from gazette.consumer.txn.batches import batched
    from gazette.layers.dropped import Dropped
    from gazette.layers.expiry import Expiry
    from gazette.layers.joins import Join
    from gazette.layers.lookup import Lookup
    from gazette.layers.state import State
    from gazette.layers.windows import Window, Windows
    from gazette.layers.windows.aggregates import Collect, Count, Distinct, Max, Mean, Min, Sum, Top
    from gazette.message.framing.base import Invalid
    from gazette.message.position import Position
    from gazette.message.topic import Topic
    from gazette.message.types import Envelope, Message
    from gazette.rpc.security import Security
    from gazette.rpc.tokens import Capability

__all__ = [
    "Application",
    "AsyncClient",
    "Capability",
    "Client",
    "Collect",
    "Conflict",
    "Count",
    "DataError",
    "DeadLetter",
    "Distinct",
    "Dropped",
    "Envelope",
    "Expiry",
    "Fenced",
    "GazetteError",
    "Invalid",
    "InvalidInput",
    "Join",
    "Lookup",
    "Max",
    "Mean",
    "Message",
    "Min",
    "NotFound",
    "Position",
    "QueryFailed",
    "Security",
    "Shard",
    "Shared",
    "State",
    "Sum",
    "Top",
    "Topic",
    "Transaction",
    "Unauthorized",
    "Unavailable",
    "Window",
    "Windows",
    "batched",
    "query",
    "serve",
]

# Loaded on first use, which keeps `import gazette` and the commands' --help quick.
_MODULE_OF = {
    "Application": "consumer.application",
    "AsyncClient": "api.async_client",
    "Capability": "rpc.tokens",
    "Client": "api.client",
    "Collect": "layers.windows.aggregates",
    "Count": "layers.windows.aggregates",
    "DeadLetter": "consumer.dead_letters.records",
    "Distinct": "layers.windows.aggregates",
    "Dropped": "layers.dropped",
    "Envelope": "message.types",
    "Expiry": "layers.expiry",
    "Invalid": "message.framing.base",
    "Join": "layers.joins",
    "Lookup": "layers.lookup",
    "Max": "layers.windows.aggregates",
    "Mean": "layers.windows.aggregates",
    "Message": "message.types",
    "Min": "layers.windows.aggregates",
    "Position": "message.position",
    "Security": "rpc.security",
    "Shard": "consumer.shard",
    "Shared": "consumer.handlers.shared",
    "State": "layers.state",
    "Sum": "layers.windows.aggregates",
    "Top": "layers.windows.aggregates",
    "Topic": "message.topic",
    "Transaction": "consumer.transaction",
    "Window": "layers.windows",
    "Windows": "layers.windows",
    "batched": "consumer.txn.batches",
    "query": "consumer.query.definition",
    "serve": "consumer.service",
}
_SUBPACKAGES = ("connectors", "spark", "store", "testing")

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name in _SUBPACKAGES:
            return importlib.import_module(f"gazette.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'gazette' has no attribute {name!r}")
        value = getattr(importlib.import_module(f"gazette.{_MODULE_OF[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return [*__all__, *_SUBPACKAGES]
