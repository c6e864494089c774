"""The flags that say which servers to ask, and the clients that they make."""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gazette.cli.common import CommandGroup, flag, log_options
from gazette.cli.gazctl.options import duration
from gazette.cli.gazctl.terminal import discard_output
from gazette.cli.security_flags import client_security
from gazette.errors import GazetteError

if TYPE_CHECKING:
    from gazette.consumer.admin.client import ShardClient
    from gazette.journal.client import JournalClient
    from gazette.rpc.security import Security

T = TypeVar("T")
Command = Callable[..., None]

_PATIENCE_SECONDS = 2.0
# Once a broker has answered, longer work sits out a fail-over, which takes a lease to begin.
FAIL_OVER_SECONDS = 45.0
_DEFAULT_PORTS = {"broker": 8080, "consumer": 8081}  # Those of `gazette dev` and `gazette run`.
_SHARED_FLAGS = ("--broker.", "--consumer.", "--etcd.", "--log.", "--zone")


@dataclass(frozen=True)
class BrokerConnection:
    address: str
    zone: str
    security: "Security"
    direct_reads: bool

    def client(
        self, *, patience: float | None = None, file_root: Path | None = None
    ) -> "JournalClient":
        from gazette.journal.client import JournalClient

        return JournalClient(
            self.address,
            security=self.security,
            zone=self.zone,
            patience=_PATIENCE_SECONDS if patience is None else patience,
            direct_reads=self.direct_reads or file_root is not None,
            file_root=file_root,
        )

    def run(
        self, work: Callable[["JournalClient"], Awaitable[T]], *, patience: float | None = None
    ) -> T:
        return _run(lambda: self.client(patience=patience), work)


@dataclass(frozen=True)
class ConsumerConnection:
    address: str
    security: "Security"

    def client(self) -> "ShardClient":
        from gazette.consumer.admin.client import ShardClient

        return ShardClient(self.address, security=self.security)

    def run(self, work: Callable[["ShardClient"], Awaitable[T]]) -> T:
        try:
            return _run(self.client, work)
        except GazetteError as error:
            if "does not offer this service" not in str(error):
                raise
            advice = "--consumer.address must name a consumer; `gazette dev` puts it on port 8081"
            raise GazetteError(f"{error}. {advice}") from error


def _run(connect: Callable[[], Any], work: Callable[[Any], Awaitable[T]]) -> T:
    from gazette.rpc.loops import run

    async def connected() -> T:
        async with connect() as client:
            return await work(client)

    return run(connected())


def broker_options(command: Command) -> Command:
    """Add the broker and log flags, and pass the command a BrokerConnection as `broker`."""

    @log_options
    @flag("--zone", default="local", help="Prefer brokers in this zone.")
    @_server_options("broker", "Above 0, reads fetch stored fragments by their URLs.")
    @functools.wraps(command)
    def with_broker(
        *,
        zone: str,
        broker_address: str,
        broker_security: "Security",
        broker_cache_size: int,
        broker_cache_ttl: float,
        **kwargs: Any,
    ) -> None:
        broker = BrokerConnection(broker_address, zone, broker_security, broker_cache_size > 0)
        command(broker=broker, **kwargs)

    return with_broker


def consumer_options(command: Command) -> Command:
    """As broker_options, and pass a ConsumerConnection as `consumer` too."""

    @broker_options
    @_server_options("consumer", "Taken as Go's gazctl takes it, and unused.")
    @functools.wraps(command)
    def with_consumer(
        *,
        consumer_address: str,
        consumer_security: "Security",
        consumer_cache_size: int,
        consumer_cache_ttl: float,
        **kwargs: Any,
    ) -> None:
        command(consumer=ConsumerConnection(consumer_address, consumer_security), **kwargs)

    return with_consumer


def _server_options(group: str, cache_help: str) -> Callable[[Command], Command]:
    unused = "Taken as Go's gazctl takes it, and unused."
    decorators: list[Callable[[Command], Command]] = [
        flag(
            f"--{group}.address",
            default=f"http://localhost:{_DEFAULT_PORTS[group]}",
            metavar="URL",
            help=f"Any {group}.",
        ),
        client_security(group),
        flag(f"--{group}.cache.size", default=0, help=cache_help),
        flag(f"--{group}.cache.ttl", default="1m", type=duration, help=unused),
    ]
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(decorators), command)


class GazctlGroup(CommandGroup):
    """Takes shared flags before the subcommand's name as well as after it, as Go's gazctl does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = 0
        while end < len(args) and args[end].startswith(_SHARED_FLAGS):
            end += 1 if "=" in args[end] else 2
        if end < len(args):
            args = [args[end], *args[:end], *args[end + 1 :]]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (OSError, ExceptionGroup) as raised:
            error: Exception = raised
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if not isinstance(error, OSError):
                raise
            if not isinstance(error, BrokenPipeError):
                place = f"{error.filename}: " if error.filename else ""
                raise click.ClickException(f"{place}{error.strerror or error}") from error
            discard_output()  # As after `| head`: the reader has all that it wanted.
