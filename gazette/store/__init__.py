"""Where an application keeps its state."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gazette.store.contract import Store
    from gazette.store.rocksdb.store import RocksDBStore

__all__ = ["RocksDBStore", "Store"]

# Each database library loads only for the applications that use it.
_MODULES = {"RocksDBStore": "rocksdb.store", "Store": "contract"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
