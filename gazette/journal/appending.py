"""One Append RPC: parameters, content, and the empty message that asks to commit."""

import asyncio
import contextlib
import secrets
import tempfile
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from gazette.errors import Conflict, GazetteError, InvalidInput
from gazette.journal.peer import Peer
from gazette.journal.retries import Setback
from gazette.journal.statuses import raise_for_status
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.validation import validate, validate_journal_name
from gazette.protocol.varints import varint
from gazette.rpc.link.client import Call
from gazette.rpc.tokens import Capability

CHUNK_BYTES = 1 << 20
# A broker rolls an append back if no whole chunk arrives for a second, so a slow link needs these.
SMALL_CHUNK_BYTES = 32 << 10
SUSPENDING = (pb.AppendRequest.SUSPEND_IF_FLUSHED, pb.AppendRequest.SUSPEND_NOW)

_CONTENT_TAG = varint(pb.AppendRequest.CONTENT_FIELD_NUMBER << 3 | 2)


class Placing(NamedTuple):
    """What a writer places its keys by. Our brokers refuse its appends once that is outdated."""

    partitions: int
    create_revision: int
    renew: Callable[[Any], Awaitable[None]]
    """Given the client, when the journal has been made again. Raises if keys now go elsewhere."""


class Writer:
    """Numbers attempts, so that a broker can refuse one that turns up after its successor.

    Only for appends that follow one another within each journal. Go's brokers ignore the numbers,
    and ours forget them when a journal moves, so exactly-once must not rest on them.
    """

    def __init__(self) -> None:
        self._id = secrets.randbits(64) | 1  # 0 means none.
        self._attempts = 0
        self.retried: set[str] = set()
        """The journals to which some append has been sent more than once."""

    def stamp(self, request: pb.AppendRequest) -> None:
        if request.attempt:
            self.retried.add(request.journal)
        self._attempts += 1
        request.writer, request.attempt = self._id, self._attempts


class AppendClient(Protocol):
    """The part of a JournalClient that writers need, which the test harness has in memory."""

    async def append(
        self,
        journal: str,
        content: bytes | Sequence[bytes] = b"",
        *,
        check_registers: pb.LabelSelector | None = None,
        writer: Writer | None = None,
    ) -> pb.AppendResponse: ...


class Staged:
    """A stream's content in an unnamed file, from which any attempt can send it without pause."""

    def __init__(self) -> None:
        self.size = 0
        self.failure: GazetteError | None = None
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._seeking = threading.Lock()  # An abandoned attempt may still be reading.

    def close(self) -> None:
        with contextlib.suppress(OSError):  # Only a write that has failed already can fail here.
            self._file.close()

    async def fill(self, pieces: AsyncIterable[bytes]) -> None:
        held = bytearray()
        async for piece in pieces:
            if not isinstance(piece, bytes | bytearray | memoryview):
                raise InvalidInput(f"a stream to append gives bytes, not {type(piece).__name__}")
            held += piece
            if len(held) >= CHUNK_BYTES:
                await asyncio.to_thread(self._write, held)
                held = bytearray()
        await asyncio.to_thread(self._write, held)

    async def encode(self, parameters: bytes, chunk_bytes: int) -> AsyncGenerator[bytes, None]:
        yield parameters
        for begin in range(0, self.size, CHUNK_BYTES):
            block = await asyncio.to_thread(self._read, begin)
            for message in _encode_content(block, chunk_bytes):
                yield message
        yield b""

    def _write(self, data: bytearray) -> None:
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise _staging_error(error) from None
        self.size += len(data)

    def _read(self, begin: int) -> bytes:
        try:
            with self._seeking:
                self._file.seek(begin)
                block = self._file.read(CHUNK_BYTES)
            if len(block) != min(CHUNK_BYTES, self.size - begin):
                raise OSError("it was cut short")
        except OSError as error:
            self.failure = _staging_error(error)  # gRPC only cancels the call.
            raise self.failure from None
        return block


def _staging_error(error: OSError) -> GazetteError:
    return GazetteError(
        f"cannot stage an append in {tempfile.gettempdir()}: {error}; make room, or set TMPDIR"
    )


def validate_append(request: pb.AppendRequest, has_content: bool) -> None:
    """Refuse here what a broker would, since its refusal looks like a failure that may pass."""
    if not request.journal:
        validate_journal_name(request.journal)
    validate(request)
    if not has_content and (request.union_registers.labels or request.subtract_registers.labels):
        raise InvalidInput(f"an append to {request.journal} needs content to change registers")


async def append_once(
    peer: Peer, request: pb.AppendRequest, content: bytes | Staged, chunk_bytes: int, what: str
) -> pb.AppendResponse:
    parameters = request.SerializeToString()  # Now, as a retry changes the request.
    messages: Iterator[bytes] | AsyncGenerator[bytes, None]
    if not isinstance(content, Staged):
        messages = encode_append(parameters, content, chunk_bytes)
    elif content.failure is not None:
        raise content.failure
    else:
        messages = content.encode(parameters, chunk_bytes)
    token = peer.token(Capability.APPEND, request.journal)
    if link := await peer.link():
        with peer.guard(linked := link.call("Append", token), what, retry_unknown=True):
            return await _append_linked(linked, messages)
    with peer.guard(
        call := peer.append_encoded(messages, metadata=token), what, retry_unknown=True
    ):
        return await call


async def _append_linked(
    call: Call, messages: Iterator[bytes] | AsyncGenerator[bytes, None]
) -> pb.AppendResponse:
    # The broker may answer before it has read everything.
    if isinstance(messages, Iterator):
        for message in messages:
            await call.write(message)
            if call.is_over:
                break
    else:
        async with contextlib.aclosing(messages):
            async for message in messages:
                await call.write(message)
                if call.is_over:
                    break
    await call.done_writing()
    if (response := await call.read()) is None:
        raise Setback("the broker ended the append without an answer")
    return pb.AppendResponse.FromString(response)


def encode_append(parameters: bytes, content: bytes, chunk_bytes: int) -> Iterator[bytes]:
    yield parameters
    yield from _encode_content(content, chunk_bytes)
    yield b""


def _encode_content(content: bytes, chunk_bytes: int) -> Iterator[bytes]:
    view = memoryview(content)
    for begin in range(0, len(view), chunk_bytes):
        chunk = view[begin : begin + chunk_bytes]
        yield _CONTENT_TAG + varint(len(chunk)) + chunk


def check_response(request: pb.AppendRequest, response: pb.AppendResponse, what: str) -> None:
    """Raise unless it has appended, or has suspended the journal as it was asked to."""
    if response.status == pb.SUSPENDED and request.suspend:
        if request.suspend in SUSPENDING:
            return
        raise Conflict(f"{what}: it is suspended, and this append may not resume it")
    if response.status == pb.NOT_ALLOWED and response.store_health_error:
        raise InvalidInput(f"{what}: {response.store_health_error}")
    raise_for_status(response.status, what, response.store_health_error)
