"""The queries that every application has, by which an operator looks into a shard's store."""

import base64
import functools
import itertools
import json
import sys
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import msgspec

from gazette.consumer.query.definition import Query, Refused
from gazette.consumer.timers.scheduler import scheduler_of
from gazette.errors import InvalidInput
from gazette.rpc.tokens import Capability
from gazette.store.contract import Store
from gazette.store.encoding import decode_untyped, to_plain
from gazette.store.jsonfile.store import JSONFileStore

PAGE = 1000
_PAGE_BYTES = 4 << 20
MAX_ROWS = 1_000_000

_Entries = Iterator[tuple[bytes, Any]]
"""Keys in order, with their values. A value that is bytes has yet to be decoded."""


class _BuiltIn(Query):
    # A token that was made for an application's own queries shows no more than they do.
    capability = Capability.LIST | Capability.READ

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(function, None)
        self.path = f"/v1/shards/{name}"

    def bound_to(self, application: object) -> Callable[..., Any]:
        return functools.partial(self._run, application)

    def _run(self, application: object, store: Store, **arguments: object) -> Any:
        try:
            return self.method(application, store, **arguments)
        except InvalidInput as error:
            raise Refused(str(error)) from None


def entries(
    application: object,
    store: Store,
    prefix: bytes = b"",
    start: bytes = b"",
    is_exact: bool = False,
    family: str = "",
    state: str = "",
    limit: Annotated[int, msgspec.Meta(ge=1, le=PAGE)] = PAGE,
) -> dict[str, Any]:
    """A page of the keys that have the prefix, or are it, and the `start` of the next page.

    They are those of the `State` of that name, or else the store's own.
    """
    start, works = max(prefix, start), scheduler_of(store).works
    scans = {layer.name: work.entries(prefix, start) for layer, work in works.items()}
    states = {name: scan for name, scan in scans.items() if scan is not None}
    if state and state not in states:
        raise InvalidInput(f"there is no State {state!r}; it has: {', '.join(states) or 'none'}")
    found = states[state] if state else _scan(store, family, prefix, start)
    if found is None and not states:
        advice = "use `gazctl shards sql`" if _is(store, "sqlite", "SQLiteStore") else "add a query"
        raise InvalidInput(f"a {type(store).__name__} has no keys to show; {advice}")
    found = found or iter(())
    if is_exact:
        found = (each for each in itertools.islice(found, 1) if each[0] == prefix)
    page: list[msgspec.Raw] = []
    size = 0
    for key, value in found:
        if len(page) == limit or size > _PAGE_BYTES:
            return {"entries": page, "next": key, "states": [*states]}
        page.append(_entry(key, value))
        size += len(page[-1])
    return {"entries": page, "next": None, "states": [*states]}


def sql(
    application: object,
    store: Store,
    statement: str,
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_ROWS)],
) -> msgspec.Raw:
    if not _is(store, "sqlite", "SQLiteStore"):
        raise InvalidInput(f"SQL needs a SQLiteStore, but this is a {type(store).__name__}")
    from gazette.store.sqlite.browsing import select

    columns, rows = select(store, statement, limit)  # type: ignore[arg-type]
    return _as_json({"columns": columns, "rows": rows})


ENTRIES, SQL = _BuiltIn(entries, "state"), _BuiltIn(sql, "sql")


def _scan(store: Any, family: str, prefix: bytes, start: bytes) -> _Entries | None:
    if _is(store, "rocksdb", "RocksDBStore"):
        found: _Entries = store.family(family or "default").scan(prefix, start=start, raw=True)
        return found
    if family:
        raise InvalidInput(
            f"only a RocksDBStore has families, and this is a {type(store).__name__}"
        )
    if isinstance(store, JSONFileStore):
        state = msgspec.json.decode(msgspec.json.encode(store.state, enc_hook=to_plain))
        values = state if isinstance(state, dict) else {"": state}
        keys = sorted(key for key in map(str.encode, values) if key.startswith(prefix))
        return ((key, values[key.decode()]) for key in keys if key >= start)
    return None


def _is(store: object, package: str, name: str) -> bool:
    """Without loading a database's library for an application that does not use it."""
    module = sys.modules.get(f"gazette.store.{package}.store")
    return module is not None and isinstance(store, getattr(module, name))


def _entry(key: bytes, value: Any) -> msgspec.Raw:
    try:
        named = {"key": key.decode()}
    except UnicodeDecodeError:
        named = {"key_base64": base64.b64encode(key).decode()}
    if not isinstance(value, bytes):
        return _as_json(named | {"value": value})
    try:
        return _as_json(named | {"value": decode_untyped(value)})
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError):
        return _as_json(named | {"value_base64": value})


def _as_json(value: object) -> msgspec.Raw:
    """NaN and the infinities become text, where msgspec alone would show null."""
    plain = json.loads(json.dumps(msgspec.to_builtins(value, str_keys=True)), parse_constant=str)
    return msgspec.Raw(json.dumps(plain).encode())
