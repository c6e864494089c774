"""The store of an application that opens none."""

from typing import TYPE_CHECKING, Any, NoReturn

from gazette.store.contract import StoreShard
from gazette.store.jsonfile.store import JSONFileStore


class DefaultStore(JSONFileStore):
    """Code that takes it for another kind of store has most likely forgotten `open_store`."""

    def __init__(self, shard: StoreShard, application: str) -> None:
        self._advice = (
            f"{application} defines no open_store, so its store is a JSONFileStore, which has only "
            "`state`. For values by key, add `def open_store(self, shard): return "
            "gazette.store.RocksDBStore(shard)`"
        )
        super().__init__(shard)

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(f"the store is not a mapping: {self._advice}")

    __getitem__ = __setitem__ = __delitem__ = __contains__ = _refuse

    if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

        def __getattr__(self, name: str) -> Any:
            advice = "" if name.startswith("_") else f": {self._advice}"
            raise AttributeError(f"the store has no attribute {name!r}{advice}")
