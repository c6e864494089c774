"""Whose a key of a store, a timer or a layer is. No I/O."""

import inspect
import re
import reprlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gazette.consumer.callbacks import Misuse, check_plain
from gazette.errors import DataError
from gazette.message.keys import key_bytes, typed_key
from gazette.message.ranges import KeyRange, key_hash

NO_KEY = 0
"""The hash of what has no key. The first of a partition's shards takes all of that."""

# How many parameters each hook has, and what the name of its last may be.
_SIGNATURES = {
    "owner_key": (1, re.compile(r".*key.*|name|\w")),
    "on_split": (2, re.compile(r".*(own|keep|mine).*|\w")),
}


def hook_of(application: object, name: str) -> Callable[..., Any] | None:
    """None also where the class has that name for something of its own, such as a field."""
    found = inspect.getattr_static(type(application), name, None)
    if not inspect.isfunction(getattr(found, "__func__", found)):
        return None
    hook: Callable[..., Any] = getattr(application, name)
    signature, (count, last_name) = inspect.signature(hook), _SIGNATURES[name]
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return None
    # Any method might have one parameter, or two. So the names must fit as well.
    return hook if last_name.fullmatch([*signature.parameters][-1]) else None


def spelt(encoded: bytes) -> Any:
    """A key as `owner_key` is given it. A store knows only its text, so that is all it can get."""
    if encoded.endswith(b"\0"):
        with suppress(DataError):
            return tuple(map(spelt, typed_key(encoded, tuple[bytes, ...])))
    try:
        return encoded.decode()
    except UnicodeDecodeError:
        return encoded


class Keys:
    """One shard's share, and its application's word on whose each key is."""

    def __init__(self, application: object, shard_id: str, key_range: KeyRange) -> None:
        self.range = key_range
        self.shard_id = shard_id
        self.title = type(application).__name__
        self.owner_key = hook_of(application, "owner_key")
        self.in_transaction = False
        self.failure: Misuse | None = None
        """Raised again before the commit, so that a handler which catches it gains nothing."""

    def owner_of(self, encoded: bytes) -> bytes:
        """The bytes of the topic's key. Those of no key are empty, and hash to NO_KEY."""
        assert self.owner_key is not None
        key = spelt(encoded)
        try:
            owner = self.owner_key(key)
            return b"" if owner is None else key_bytes(owner)
        except Exception as error:
            check_plain(self.owner_key, f"{self.title}.owner_key")
            raise Misuse(
                f"{self.title}.owner_key fails for the key {reprlib.repr(key)}: {error!r}. It is "
                "given each key as text, or as a tuple of texts, and returns a key of the topic"
            ) from error

    def describe(self, encoded: bytes) -> str:
        owner = self.owner_of(encoded)
        whose = f"the topic's key {reprlib.repr(spelt(owner))}" if owner else "no key"
        return f"{self.title}.owner_key gives {reprlib.repr(spelt(encoded))} to {whose}"


class Owners:
    """Of the store, the timers or one layer. If `is_known`, their keys are the topic's."""

    def __init__(self, keys: Keys, what: str, *, is_known: bool) -> None:
        self._keys = keys
        self._what = what
        self._is_known = is_known
        self._begin, self._end = keys.range.begin, keys.range.end
        self.hides = True

    def holds(self, key: bytes) -> bool:
        owner = key if self._is_known else self._keys.owner_of(key)
        return self._begin <= key_hash(owner) < self._end

    def may_read(self, key: bytes) -> bool:
        if not (holds := self.holds(key)) and self._keys.in_transaction:
            raise self._fail("read", key)
        return holds

    def check(self, key: bytes) -> None:
        if not self.holds(key):
            raise self._fail("write", key)

    def _fail(self, verb: str, key: bytes) -> Misuse:
        keys = self._keys
        if self._is_known:
            reason = "Add each message under the key that it has in its topic"
        else:
            reason = (
                f"{keys.describe(key)}. It must give the key of the messages whose handler uses "
                "that one; what messages of several keys share cannot be split"
            )
        keys.failure = Misuse(
            f"shard {keys.shard_id} cannot {verb} the key {reprlib.repr(spelt(key))} of "
            f"{self._what}, which is another shard's. {reason}"
        )
        return keys.failure
