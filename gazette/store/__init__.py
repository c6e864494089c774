"""Where an application keeps its state.

Start with `contract.py`, which says what every store must do. Each sub-package is one store, and
`jsonfile/` is the simplest.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gazette.protocol.consumer_pb2 import Checkpoint
    from gazette.recoverylog.recorder import Recorder
    from gazette.store.contract import Store, Table
    from gazette.store.jsonfile.store import JSONFileStore
    from gazette.store.rocksdb.family import Family
    from gazette.store.rocksdb.store import RocksDBStore
    from gazette.store.rocksdb.tuning import Tuning
    from gazette.store.sizes import Sizes
    from gazette.store.sql.session import SQLResult
    from gazette.store.sql.store import SQLStore
    from gazette.store.sqlite.store import SQLiteStore

__all__ = [
    "Checkpoint",
    "Family",
    "JSONFileStore",
    "Recorder",
    "RocksDBStore",
    "SQLResult",
    "SQLStore",
    "SQLiteStore",
    "Sizes",
    "Store",
    "Table",
    "Tuning",
]

# Each database library loads only for the applications that use it.
_MODULES = {
    "Checkpoint": "protocol.consumer_pb2",
    "Family": "store.rocksdb.family",
    "JSONFileStore": "store.jsonfile.store",
    "Recorder": "recoverylog.recorder",
    "RocksDBStore": "store.rocksdb.store",
    "SQLResult": "store.sql.session",
    "SQLStore": "store.sql.store",
    "SQLiteStore": "store.sqlite.store",
    "Sizes": "store.sizes",
    "Store": "store.contract",
    "Table": "store.contract",
    "Tuning": "store.rocksdb.tuning",
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(import_module(f"gazette.{_MODULES[name]}"), name)
        except ModuleNotFoundError as error:
            if error.name == "rocksdict":
                error.add_note("It has no wheel for Python 3.15. Run on 3.14, or use SQLiteStore.")
            raise
