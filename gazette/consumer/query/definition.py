"""The `query` decorator, and how a query's parameters and result travel as text."""

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar, overload
from urllib.parse import quote

import msgspec

from gazette.errors import InvalidInput, QueryFailed
from gazette.message.keys import key_bytes
from gazette.message.names import with_all_names
from gazette.message.scalars import plain_scalar, typed_scalar
from gazette.rpc.tokens import Capability

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__gazette_query__"


@overload
def query(method: F, /) -> F: ...
@overload
def query(*, key: str | None = None) -> Callable[[F], F]: ...
def query(method: F | None = None, /, *, key: str | None = None) -> F | Callable[[F], F]:
    """Offer a method `(self, store, ...)` as a read-only query.

    `key` names the parameter that picks the shard. Without one, every shard answers.
    """

    def mark(method: F) -> F:
        setattr(method, _MARK, Query(method, key))
        return method

    if method is not None and not callable(method):
        raise InvalidInput(f"name the query's key: write @gazette.query(key={method!r})")
    return mark if method is None else mark(method)


class Refused(InvalidInput):
    """From one of our own queries: the asker's fault, and not the application's."""


class Query:
    capability = Capability.READ

    def __init__(self, method: Callable[..., Any], key: str | None) -> None:
        self.method = method
        self.name = method.__name__
        self.path = f"/query/{quote(self.name)}"
        self.key = key
        parameters = list(inspect.signature(method).parameters.values())
        if len(parameters) < 2 or inspect.iscoroutinefunction(method):
            raise InvalidInput(f"query {self.name} must be a plain method (self, store, ...)")
        self._parameters = {parameter.name: parameter for parameter in parameters[2:]}
        for name, parameter in self._parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise InvalidInput(f"query {self.name}: parameter {name} must be a named one")
            if name.startswith("_") or name == "after":
                raise InvalidInput(f"query {self.name}: the parameter name {name} is reserved")
        if key is not None and key not in self._parameters:
            raise InvalidInput(f"query {self.name} has no parameter {key!r} to use as its key")

    def bound_to(self, application: object) -> Callable[..., Any]:
        """By name, as a subclass may have overridden it."""
        method: Callable[..., Any] = getattr(application, self.name)
        return method

    def encode_arguments(self, arguments: Mapping[str, object]) -> dict[str, str]:
        texts = {}
        for name, value in arguments.items():
            try:
                plain = msgspec.to_builtins(value, enc_hook=_to_json)
            except TypeError as error:
                raise InvalidInput(f"query {self.name}: parameter {name}: {error}") from None
            texts[name] = plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
            may_change = name == self.key and isinstance(value, tuple | datetime)
            if may_change and key_bytes(self._decode_argument(name, texts[name])) != key_bytes(
                value
            ):
                raise InvalidInput(
                    f"query {self.name} would take {value!r} for text, and ask the wrong shard; "
                    f"annotate its parameter {name} with the key's type"
                )
        return texts

    def decode_arguments(self, texts: Mapping[str, str]) -> dict[str, Any]:
        if unknown := sorted(texts.keys() - self._parameters.keys()):
            known = ", ".join(self._parameters) or "none"
            raise InvalidInput(
                f"query {self.name} has no parameter {unknown[0]!r}; it takes: {known}"
            )
        arguments = {}
        for name, parameter in self._parameters.items():
            if name in texts:
                arguments[name] = self._decode_argument(name, texts[name])
            elif parameter.default is not parameter.empty:
                arguments[name] = parameter.default
            else:
                raise InvalidInput(f"query {self.name} needs the parameter {name}")
        return arguments

    def decode_result(self, body: bytes) -> Any:
        result = self._types.get("return", Any)
        if typing.get_origin(result) in (Iterator, typing.get_origin(typing.Iterable[Any])):
            result = list[typing.get_args(result)[0]]  # type: ignore[misc]
        try:
            wanted = result if self.key else list[result]  # type: ignore[valid-type]
            return msgspec.json.decode(body, type=wanted, dec_hook=_from_json)
        except msgspec.DecodeError as error:
            raise QueryFailed(
                f"the answer of query {self.name} does not fit its return annotation: {error}"
            ) from None

    def _decode_argument(self, name: str, text: str) -> Any:
        wanted = self._types.get(name, str)
        try:
            return msgspec.convert(text, wanted, strict=False)
        except msgspec.ValidationError as as_scalar:
            try:
                return msgspec.json.decode(text, type=wanted, dec_hook=_from_json)
            except msgspec.DecodeError:
                raise InvalidInput(
                    f"query {self.name}: parameter {name} is {text!r}: {as_scalar}"
                ) from None

    @cached_property
    def _types(self) -> dict[str, Any]:
        # One at a time: the store's annotation may name a class imported only for type checking.
        types: dict[str, Any] = {}
        scope = inspect.unwrap(self.method).__globals__
        for name, annotation in self.method.__annotations__.items():
            if name in self._parameters or name == "return":
                holder = type("Holder", (), {"__annotations__": {name: annotation}})
                types |= typing.get_type_hints(holder, scope, include_extras=True)
        return {name: with_all_names(kind) for name, kind in types.items()}


def query_of(method: object) -> Query | None:
    found = getattr(method, _MARK, None)
    return found if isinstance(found, Query) else None


def queries_of(application: type) -> dict[str, Query]:
    found = (query_of(member) for _, member in inspect.getmembers(application))
    return {query.name: query for query in found if query is not None}


def encode_result(result: object) -> bytes:
    whole = list(result) if isinstance(result, Iterator) else result
    return msgspec.json.encode(whole, enc_hook=_to_json)


def _to_json(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, fallback=plain_scalar)
    return plain_scalar(value)


def _from_json(kind: Any, plain: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(msgspec.json.encode(plain), by_alias=True, by_name=True)
    return typed_scalar(kind, plain)
