"""The flags that say which broker to ask, and the client that they make."""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gazette.cli.common import CommandGroup, flag, log_options

if TYPE_CHECKING:
    from gazette.journal.client import JournalClient

T = TypeVar("T")

_PATIENCE_SECONDS = 2.0
_SHARED_FLAGS = ("--broker.", "--log.", "--zone")


@dataclass(frozen=True)
class BrokerConnection:
    address: str
    zone: str

    def run(self, work: Callable[["JournalClient"], Awaitable[T]]) -> T:
        from gazette.journal.client import JournalClient
        from gazette.rpc.loops import run

        async def connected() -> T:
            client = JournalClient(self.address, zone=self.zone, patience=_PATIENCE_SECONDS)
            async with client:
                return await work(client)

        return run(connected())


def broker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the broker and log flags, and pass the command a BrokerConnection as `broker`."""

    @flag("--broker.address", default="http://localhost:8080", metavar="URL", help="Any broker.")
    @flag("--zone", default="local", help="Prefer brokers in this zone.")
    @log_options
    @functools.wraps(command)
    def with_broker(*, broker_address: str, zone: str, **kwargs: Any) -> None:
        command(broker=BrokerConnection(broker_address, zone), **kwargs)

    return with_broker


class GazctlGroup(CommandGroup):
    """Takes shared flags before the subcommand's name as well as after it, as Go's gazctl does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = 0
        while end < len(args) and args[end].startswith(_SHARED_FLAGS):
            end += 1 if "=" in args[end] else 2
        if end < len(args):
            args = [args[end], *args[:end], *args[end + 1 :]]
        return super().parse_args(ctx, args)
