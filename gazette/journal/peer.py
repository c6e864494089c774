"""A connection to one broker, which notices when that broker falls silent."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Any, cast

import grpc

from gazette.errors import Unavailable
from gazette.journal.linked_calls import LinkedCall, LinkedChannel
from gazette.journal.retries import Setback
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import broker_pb2_grpc, extension_pb2_grpc
from gazette.protocol.validation import strip_meta
from gazette.rpc.channels import describe_rpc_error, from_rpc_error, never_connected, open_channel
from gazette.rpc.forks import grpc_is_inherited, needs_grpc
from gazette.rpc.link.client import Call, Dialler, Link
from gazette.rpc.link.connection import LinkError
from gazette.rpc.probe import probe
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability

QUIET_SECONDS = 1.0
PROBE_SECONDS = 4.0
REST_SECONDS = 3.0


def naming(journal: str) -> pb.LabelSelector:
    name = pb.Label(name="name", value=strip_meta(journal))
    return pb.LabelSelector(include=pb.LabelSet(labels=[name]))


class Peer:
    """Calls have no deadline, since a tailing read or a throttled append may rightly take long.

    Instead, while calls wait and nothing is heard, we probe the broker. A link, which carries
    appends and reads if the broker is one of ours, watches over itself.
    """

    def __init__(self, endpoint: str, security: Security) -> None:
        self.endpoint = endpoint
        self.security = security
        self.closed = False
        if grpc_is_inherited():
            self._channel = cast(grpc.aio.Channel, LinkedChannel(self.link))
        else:
            self._channel = open_channel(endpoint, security, pings=False)
        self.dialler = Dialler(endpoint, security, QUIET_SECONDS + PROBE_SECONDS)
        self.journals = broker_pb2_grpc.JournalStub(self._channel)
        self.extension = extension_pb2_grpc.BrokerExtensionStub(self._channel)
        # Takes requests that are serialised already, which spares a copy of their content.
        self.append_encoded: grpc.aio.StreamUnaryMultiCallable[bytes, pb.AppendResponse] = (
            self._channel.stream_unary(
                "/protocol.Journal/Append", response_deserializer=pb.AppendResponse.FromString
            )
        )
        self._read_encoded: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = (
            self._channel.unary_stream("/protocol.Journal/Read")
        )
        self._calls: set[Any] = set()
        self._quiet_since = time.monotonic()
        self._watchdog: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._calls) or self.dialler.busy

    def token(self, capability: Capability, journal: str = "") -> tuple[tuple[str, str], ...]:
        """Metadata that allows one kind of call, on one journal if that is given."""
        narrow = journal and self.security.auth_keys
        return self.security.metadata(capability, naming(journal) if narrow else None)

    def heard(self, call: object = None) -> None:
        if not isinstance(call, Call):  # A link that works says nothing of the channel.
            self._quiet_since = time.monotonic()

    async def read(
        self, request: pb.ReadRequest
    ) -> "Call | grpc.aio.UnaryStreamCall[bytes, bytes]":
        """Begin a Read, whose responses come encoded."""
        token = self.token(Capability.READ, request.journal)
        if link := await self.link():
            call = link.call("Read", token)
            call.write_at_once(request.SerializeToString())
            return call
        return self._read_encoded(request.SerializeToString(), metadata=token)

    async def link(self) -> Link | None:
        link = await self.dialler.link()
        if self.closed:  # Meanwhile, and the channel with it.
            raise Setback(f"the connection to {self.endpoint} was closed")
        if link is None and grpc_is_inherited():
            if self.dialler.is_declined:
                raise needs_grpc(f"{self.endpoint}, being a proxy or a Go broker,")
            cause = f"cannot open a link to {self.endpoint}, and gRPC cannot work after a fork"
            raise Setback(cause, unanswered=True)
        return link

    def guard(
        self, call: Any, what: str, *, retry_unknown: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        """Watch over a call, cancel it on leaving, and translate its failure.

        Go brokers report a rolled-back append or a broken read as UNKNOWN, but an invalid request
        too. A caller that has validated its request can therefore `retry_unknown`.
        """
        if isinstance(call, Call | LinkedCall):
            return _LinkGuard(self.endpoint, call, what, retry_unknown)
        return self._guard_rpc(call, what, retry_unknown)

    @contextlib.contextmanager
    def _guard_rpc(self, call: Any, what: str, retry_unknown: bool) -> Iterator[None]:
        if not self._calls:
            self._quiet_since = time.monotonic()
        self._calls.add(call)
        if self._watchdog is None or self._watchdog.done():
            self._watchdog = asyncio.create_task(self._watch())
        try:
            yield
            self.heard()
        except grpc.RpcError as error:
            if never_connected(error):
                cause = describe_rpc_error(error)
                is_down = "connection refused" in cause
                raise Setback(cause, self._silence(), unanswered=True, is_down=is_down) from error
            raise _translated(error, what, retry_unknown) from error
        except asyncio.CancelledError:
            # gRPC raises this for a cancelled call as well as for a cancelled task.
            task = asyncio.current_task()
            if not call.cancelled() or (task is not None and task.cancelling()):
                raise
            silence = self._silence() if self.closed else 0.0
            cause = f"{self.endpoint} does not answer"
            raise Setback(cause, silence, unanswered=self.closed) from None
        finally:
            self._calls.discard(call)
            call.cancel()

    async def close(self) -> None:
        if self._watchdog is not None:
            self._watchdog.cancel()
            await asyncio.wait([self._watchdog])
        await self._hang_up()

    def _silence(self) -> float:
        return time.monotonic() - self._quiet_since

    async def _hang_up(self) -> None:
        self.closed = True
        for call in list(self._calls):
            call.cancel()
        await self._channel.close()
        await self.dialler.close()

    async def _watch(self) -> None:
        while self._calls:
            await asyncio.sleep(QUIET_SECONDS)
            if self._calls and self._silence() > QUIET_SECONDS / 2:
                if await self._is_silent():
                    await self._hang_up()
                    return
                await asyncio.sleep(REST_SECONDS)

    async def _is_silent(self) -> bool:
        quiet_since = self._quiet_since
        code = await probe(self._channel, PROBE_SECONDS)
        if code not in (None, grpc.StatusCode.UNAVAILABLE):
            self.heard()
        return code is None and self._quiet_since == quiet_since


class _LinkGuard:
    def __init__(
        self, endpoint: str, call: Call | LinkedCall, what: str, retry_unknown: bool
    ) -> None:
        self._endpoint = endpoint
        self._call = call
        self._what = what
        self._retry_unknown = retry_unknown

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._call.cancel()
        if not isinstance(error, LinkError):
            return
        if error.silence:
            raise Setback(f"{self._endpoint} does not answer", error.silence, unanswered=True)
        raise _translated(error, self._what, self._retry_unknown) from error


def _translated(error: grpc.RpcError, what: str, retry_unknown: bool) -> Exception:
    failure = from_rpc_error(error, what)
    is_unknown = error.code() == grpc.StatusCode.UNKNOWN
    may_pass = isinstance(failure, Unavailable) or (is_unknown and retry_unknown)
    return Setback(describe_rpc_error(error)) if may_pass else failure
