"""The client of the Shard service, ours or Go Gazette's."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from gazette.errors import Conflict, GazetteError, NotFound, Unavailable
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol import extension_pb2
from gazette.protocol.broker_pb2 import LabelSelector
from gazette.protocol.consumer_pb2_grpc import ShardStub
from gazette.protocol.extension_pb2_grpc import ShardExtensionStub
from gazette.protocol.selectors import parse_selector
from gazette.protocol.validation import validate
from gazette.rpc.channels import from_rpc_error, open_channel
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability

_R = TypeVar(
    "_R",
    cpb.StatResponse,
    cpb.ListResponse,
    cpb.ApplyResponse,
    cpb.GetHintsResponse,
    cpb.UnassignResponse,
)

_REFUSALS: dict[int, tuple[type[GazetteError], str]] = {
    cpb.SHARD_NOT_FOUND: (NotFound, "there is no such shard"),
    cpb.NO_SHARD_PRIMARY: (Unavailable, "the shard has no primary"),
    cpb.NOT_SHARD_PRIMARY: (Unavailable, "the shard's primary is moving"),
    cpb.SHARD_STOPPED: (Unavailable, "the shard has stopped"),
    cpb.ETCD_TRANSACTION_FAILED: (Conflict, "a revision was not the expected one; list again"),
}


class ShardClient:
    """Each method returns an OK response or raises, within `timeout` seconds."""

    def __init__(
        self, address: str, *, security: Security = Security(), timeout: float = 60.0
    ) -> None:
        self.address = address
        self._security = security
        self._timeout = timeout
        self._channel = open_channel(address, security, pings=False)
        self._stub = ShardStub(self._channel)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()

    async def list(self, selector: LabelSelector | str = "") -> cpb.ListResponse:
        request = cpb.ListRequest(
            selector=parse_selector(selector) if isinstance(selector, str) else selector
        )
        return await self._call("list shards", self._stub.List, request, Capability.LIST)

    async def apply(self, changes: Sequence[cpb.ApplyRequest.Change]) -> cpb.ApplyResponse:
        request = cpb.ApplyRequest(changes=changes)
        return await self._call("apply shard specs", self._stub.Apply, request, Capability.APPLY)

    async def stat(
        self, shard: str, read_through: Mapping[str, int] | None = None
    ) -> cpb.StatResponse:
        """The shard's progress, once it has committed its input up to `read_through`."""
        request = cpb.StatRequest(shard=shard, read_through=read_through)
        return await self._call(f"stat shard {shard}", self._stub.Stat, request, Capability.READ)

    async def hints(self, shard: str) -> cpb.GetHintsResponse:
        request = cpb.GetHintsRequest(shard=shard)
        action = f"get the hints of shard {shard}"
        return await self._call(action, self._stub.GetHints, request, Capability.READ)

    async def unassign(
        self, shards: Sequence[str], *, only_failed: bool = False, dry_run: bool = False
    ) -> cpb.UnassignResponse:
        request = cpb.UnassignRequest(shards=shards, only_failed=only_failed, dry_run=dry_run)
        return await self._call("unassign shards", self._stub.Unassign, request, Capability.APPLY)

    async def accept_loss(self, shard: str, *, dry_run: bool = False) -> builtins.list[str]:
        """Let a shard go on past all that it has lost, and return what is skipped or repeated."""
        request = extension_pb2.AcceptLossRequest(shard=shard, dry_run=dry_run)
        what = f"cannot accept the losses of shard {shard} through the consumer at {self.address}"
        call = ShardExtensionStub(self._channel).AcceptLoss(
            request, metadata=self._security.metadata(Capability.APPLY), timeout=self._timeout
        )
        try:
            return [*(await call).costs]
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise GazetteError(f"{what}: it is Go's, or of an older release") from None
            raise from_rpc_error(error, what) from None

    async def split(self, request: extension_pb2.SplitRequest) -> extension_pb2.SplitResponse:
        what = f"cannot split through the consumer at {self.address}"
        call = ShardExtensionStub(self._channel).Split(
            request, metadata=self._security.metadata(Capability.APPLY), timeout=self._timeout
        )
        try:
            return await call
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise GazetteError(f"{what}: it is Go's, or of an older release") from None
            failure = from_rpc_error(error, what)
            if "\n    def " in (details := error.details() or ""):  # Lines of code to copy.
                failure = type(failure)(f"{what}: {details}")
            raise failure from None

    async def _call(
        self,
        action: str,
        method: "grpc.aio.UnaryUnaryMultiCallable[Any, _R]",
        request: Message,
        capability: Capability,
    ) -> _R:
        validate(request)
        what = f"cannot {action} through the consumer at {self.address}"
        metadata = self._security.metadata(capability)
        try:
            response = await method(request, metadata=metadata, timeout=self._timeout)
        except grpc.RpcError as error:
            raise from_rpc_error(error, what) from None
        if response.status != cpb.OK:
            kind, cause = _REFUSALS.get(response.status, (GazetteError, str(response.status)))
            raise kind(f"{what}: {cause}")
        return response
