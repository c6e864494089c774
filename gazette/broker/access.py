"""What a caller's token lets it reach, and how much one request may ask."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import TypeVar

from gazette.errors import InvalidInput, Unauthorized, Unavailable
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import labels
from gazette.protocol.validation import strip_meta, validate
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability, Claims

MAX_SELECTOR_LABELS = 1024
MAX_SPEC_BYTES = 64 << 10
MAX_CHANGES = 10_000
MAX_JSON_BYTES = 1 << 20

UNRESTRICTED = Claims(Capability(0))  # The broker's own appends, which nobody asked for.

_Part = TypeVar("_Part")


def may_reach(claims: Claims, spec: pb.JournalSpec) -> bool:
    if claims.covers_all:
        return True
    return claims.allows(labels.with_label(spec.labels, "name", spec.name))


def check_may_probe(claims: Claims, store: str, specs: Iterable[pb.JournalSpec]) -> None:
    """A store's health check writes there, with the broker's credentials."""
    if not claims.covers_all and not any(
        store in spec.fragment.stores and may_reach(claims, spec) for spec in specs
    ):
        raise Unauthorized(
            "the token covers no journal that uses this store; use a token with no selector"
        )


def peer_metadata(
    security: Security, capability: Capability, journal: str
) -> tuple[tuple[str, str], ...]:
    """A token for one journal, with which to call another broker."""
    if not security.auth_keys:
        return ()
    only = pb.LabelSelector(include=labels.label_set({"name": strip_meta(journal)}))
    return security.metadata(capability, only)


def check(request: pb.ListRequest | pb.AppendRequest | pb.ApplyRequest) -> None:
    """Validate a request that may be large. Sizes come first, as they are quick to tell."""
    if isinstance(request, pb.ListRequest):
        _check_count("the selector", request.selector.include, request.selector.exclude)
    elif isinstance(request, pb.AppendRequest):
        if request.ByteSize() > MAX_SELECTOR_LABELS:  # A label takes more than a byte.
            selector, added = request.check_registers, request.union_registers
            _check_count("check_registers", selector.include, selector.exclude)
            _check_count("the change of registers", added, request.subtract_registers)
    elif len(request.changes) > MAX_CHANGES:
        raise InvalidInput(f"{len(request.changes)} changes at once; the limit is {MAX_CHANGES}")
    else:
        for index, change in enumerate(request.changes):
            if (size := change.upsert.ByteSize()) > MAX_SPEC_BYTES:
                raise InvalidInput(
                    f"changes[{index}]: the spec takes {size} bytes; the limit is {MAX_SPEC_BYTES}"
                )
    validate(request)


def _check_count(what: str, *sets: pb.LabelSet) -> None:
    if (count := sum(len(each.labels) for each in sets)) > MAX_SELECTOR_LABELS:
        raise InvalidInput(f"{what} has {count} labels; the limit is {MAX_SELECTOR_LABELS}")


def until_expiry(
    claims: Claims, parts: AsyncGenerator[_Part, None], *, is_finite: bool = False
) -> AsyncGenerator[_Part, None]:
    """End a stream when its token expires. Clients resume with another.

    It ends cleanly, unless it has an end of its own, for which that could be taken.
    """
    return parts if claims.expires_at == math.inf else _until(claims.expires_at, parts, is_finite)


async def _until(
    end: float, parts: AsyncGenerator[_Part, None], is_finite: bool
) -> AsyncGenerator[_Part, None]:
    async with aclosing(parts):
        end = max(end, time.time() + 1)  # A token that passed by the leeway still gets an answer.
        while (left := end - time.time()) > 0:
            try:
                async with asyncio.timeout(left):
                    part = await anext(parts)
            except StopAsyncIteration:
                return
            except TimeoutError:
                break
            yield part
    if is_finite:
        raise Unavailable("the token expired before the read was over; go on with another")
