"""Forgets keys that have not been touched for a while."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from gazette.consumer.callbacks import check_callable, lending
from gazette.consumer.timers.layer import Layer, Sources
from gazette.consumer.timers.microseconds import micros_in
from gazette.consumer.timers.timers import Timers, key_of_timer
from gazette.consumer.transaction import Transaction, context_of
from gazette.errors import InvalidInput

if TYPE_CHECKING:
    from gazette.store.contract import Table


class Expiry(Layer):
    """Calls `on_expire(txn, key)` once `after` has passed on the wall clock since the last touch.

    By default that deletes the key from a store that is a mapping.
    """

    _layout, _older_layouts = "expiry 2", ("expiry 1",)

    def __init__(
        self,
        name: str,
        *,
        after: timedelta,
        on_expire: Callable[[Transaction[Any], Any], Awaitable[None] | None] | None = None,
    ) -> None:
        super().__init__(name)
        self._after = micros_in(after, f"the period of {self!r}")
        check_callable(on_expire, f"the on_expire of {self!r}")
        self._on_expire = lending(on_expire)
        self._fit_store: type | None = None

    def touch(self, txn: Transaction[Any], key: Any) -> None:
        """Start the key's period afresh."""
        context = txn._context
        timers = context.scheduler.works.get(self)
        if timers is None or context.ended or type(txn.store) is not self._fit_store:
            timers = self._timers(txn)
            if self._on_expire is None and not isinstance(txn.store, MutableMapping):
                raise InvalidInput(
                    f"{self!r} cannot delete a key from a {type(txn.store).__name__}; "
                    "give it on_expire"
                )
            self._fit_store = type(txn.store)
        if context.defer is None:
            timers.set(key, context.clock() + self._after)
        else:
            context.defer(self.touch, key, ordered=False)

    def cancel(self, txn: Transaction[Any], key: Any) -> None:
        """Let the key stay."""
        if (defer := context_of(txn).defer) is None:
            self._timers(txn).cancel(key)
        else:
            defer(self.cancel, key, ordered=False)

    def _open(self, table: Table, sources: Sources) -> Timers:
        fire, what = self._on_expire or _delete, f"the on_expire of {self!r}"
        return Timers(table, sources.undo, fire, what, sources.owners)

    def _key_of_row(self, name: bytes, row: bytes) -> bytes | None:
        return key_of_timer(name, row)

    def _timers(self, txn: Transaction[Any]) -> Timers:
        timers = context_of(txn).scheduler.of(self)
        assert isinstance(timers, Timers)
        return timers


def _delete(txn: Transaction[Any], key: Any) -> None:
    if key in txn.store:
        del txn.store[key]
