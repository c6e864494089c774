"""The public class, which picks the engine that its settings call for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from gazette.consumer.timers.layer import Sources
from gazette.consumer.timers.scheduler import scheduler_of
from gazette.consumer.transaction import Context, Transaction
from gazette.layers.windows.engine import Engine
from gazette.layers.windows.fold_shapes import FixedFolds, SessionFolds
from gazette.layers.windows.keyed import Counted, Sessions, Sliding
from gazette.layers.windows.pane import is_page
from gazette.layers.windows.panes import Panes
from gazette.layers.windows.settings import WindowSettings
from gazette.layers.windows.window import Window
from gazette.message.values import leading_key

if TYPE_CHECKING:
    from gazette.store.contract import Store, Table

A = TypeVar("A")

_FOLDING: dict[str, type[Engine]] = {"fixed": FixedFolds, "session": SessionFolds}
_AGGREGATING: dict[str, type[Engine]] = {
    "fixed": Panes,
    "session": Sessions,
    "sliding": Sliding,
    "count": Counted,
}


class Windows(WindowSettings[A]):
    """Gives one value for each window of each key's messages.

    Give `size` for tumbling windows, `size` and `step` for hopping ones, `gap` for sessions, `size`
    and `sliding` for a window that ends at each message, or `count`. The value is an `aggregate`.
    Or it starts as `value()`, and `fold(value, message)` returns the next, in order of event time.
    """

    def current(self, store: Transaction[Any] | Store, /, key: Any) -> list[Window[A]]:
        """The key's open windows, earliest first. Give a transaction, or in a query the store."""
        if isinstance(store, Transaction) and (preview := store._context.preview) is not None:
            return preview(self.current, key)  # type: ignore[no-any-return]
        engine = scheduler_of(store).of(self)
        assert isinstance(engine, Engine)
        if engine.others and isinstance(store, Transaction):
            engine.own(key)
            # An async handler's view is as of the calls that have returned.
            if type(context := store._context) is Context and context.batch is not None:
                engine.follow(context, None)
        found = engine.current(self._checked(key))
        if not isinstance(store, Transaction):
            engine.trim()  # No commit may come to do it.
        return found

    def _key_of_row(self, name: bytes, row: bytes) -> bytes | None:
        kind = name[:1]
        if kind in b"cw":
            return leading_key(name[1:])
        # A row of several deadlines stays in both halves. One whose window has gone does nothing.
        if (kind == b"t" and not row) or (kind == b"s" and not is_page(name, row)):
            return leading_key(name[9:])
        return None

    def _open(self, table: Table, sources: Sources) -> Engine:
        engines = _FOLDING if self._aggregate is None else _AGGREGATING
        return engines[self._kind](self, table, sources)
