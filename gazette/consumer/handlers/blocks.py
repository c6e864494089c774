"""Refuses a savepoint that stays open while its handler waits.

Other handlers write in the meantime, and rolling it back would undo their writes with its own.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from gazette.consumer.callbacks import Misuse
from gazette.consumer.handlers.dispatcher import Dispatcher
from gazette.store.contract import Store

Block = Callable[[], AbstractContextManager[Any]]


def forbid_awaits_in_blocks(store: Store, dispatcher: Dispatcher) -> None:
    from gazette.store import SQLiteStore

    blocks: list[tuple[object, str]] = [(store, "savepoint")]
    if isinstance(store, SQLiteStore):
        blocks = [(store.db, "atomic"), (store.db.conn, "savepoint")]
    for owner, name in blocks:
        setattr(owner, name, _checked(getattr(owner, name), name, dispatcher))


def _checked(block: Block, name: str, dispatcher: Dispatcher) -> Block:
    @contextlib.contextmanager
    def checked() -> Iterator[Any]:
        loop, alarm = asyncio._get_running_loop(), None
        if loop is not None and dispatcher.status.busy:
            # It fails the shard itself, so catching an error cannot lead to a commit.
            alarm = loop.call_soon(refuse)
        try:
            with block() as entered:
                yield entered
        finally:
            if alarm is not None:
                alarm.cancel()

    def refuse() -> None:
        dispatcher.fail(
            Misuse(
                f"a handler awaited inside a `with` block of the store ({name}), which would take "
                "in the writes of other handlers; await before the block, or after it"
            )
        )

    return checked
