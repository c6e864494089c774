"""The flags and connections of the commands that work on etcd or on blob stores by themselves."""

import contextlib
import functools
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gazette.cli.common import flag
from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import Command, broker_options
from gazette.cli.gazctl.terminal import counted, report
from gazette.cli.security_flags import etcd_security
from gazette.errors import Conflict, Unavailable

if TYPE_CHECKING:
    from gazette.consumer.admin.inventory import Installed
    from gazette.etcd.client import EtcdClient
    from gazette.journal.client import JournalClient
    from gazette.journal.deletion import Deleter, Doomed
    from gazette.rpc.security import Security

_DEFAULT_ETCD = "http://localhost:2379"


@dataclass(frozen=True)
class EtcdConnection:
    address: str | None
    security: "Security"

    @contextlib.asynccontextmanager
    async def applications(
        self, client: "JournalClient", wanted: str = ""
    ) -> AsyncIterator[list["Installed"]]:
        """Their views can reach etcd until the block ends."""
        from gazette.consumer.admin.inventory import list_applications

        async with await self._client(client) as etcd:
            try:
                found = await list_applications(etcd, wanted)
            except Unavailable as error:
                raise Unavailable(f"{error}; give the applications' --etcd.address") from None
            yield found

    async def objections(self, client: "JournalClient") -> list[str]:
        """With another cluster's etcd, a running application would look absent or stopped."""
        from gazette.protocol.broker_pb2 import LabelSelector
        from gazette.protocol.labels import label_set

        listing = await client.snapshot(LabelSelector(include=label_set({"name": "none"})))
        async with await self._client(client) as etcd:
            if (await etcd.snapshot("/gazette/none")).origin.cluster_id == (
                listing.header.etcd.cluster_id
            ):
                return []
            return [
                f"the broker at {client.address} does not use the etcd at {etcd.endpoints[0]}; "
                "check --broker.address and --etcd.address"
            ]

    async def _client(self, client: "JournalClient") -> "EtcdClient":
        from gazette.etcd.client import EtcdClient

        address = self.address or (await client.defaults()).dev_etcd or _DEFAULT_ETCD
        return EtcdClient(address.split(","), self.security)


def etcd_options(command: Command) -> Command:
    """As broker_options, and pass an EtcdConnection as `etcd` too."""

    @broker_options
    @flag(
        "--etcd.address",
        metavar="URL",
        help=f"The applications' etcd. By default that of `gazette dev`, or {_DEFAULT_ETCD}.",
    )
    @etcd_security
    @functools.wraps(command)
    def with_etcd(*, etcd_address: str | None, etcd_security: "Security", **kwargs: Any) -> None:
        command(etcd=EtcdConnection(etcd_address, etcd_security), **kwargs)

    return with_etcd


def deletion_options(command: Command) -> Command:
    force = click.option("--force", is_flag=True, help="Overrule the reasons that it has given.")
    file_root = options.file_root("The folder of file:/// stores. `gazette dev` needs none.")
    return options.dry_run()(force(file_root(etcd_options(command))))


async def deleter_for(client: "JournalClient", file_root: Path | None) -> "Deleter":
    from gazette.journal.deletion import Deleter

    if file_root is None and (of_dev := (await client.defaults()).dev_file_root):
        file_root = Path(of_dev)
    return Deleter(client, file_root)


def refuse(action: str, objections: Sequence[str]) -> None:
    """All at once, so that --force overrules none that the operator has not seen."""
    if objections:
        reasons = "".join(f"\n  {objection}" for objection in objections)
        raise Conflict(f"cannot {action}:{reasons}\nNothing was changed. --force goes on anyway.")


def report_journals(journals: Sequence["Doomed"], verb: str) -> None:
    from gazette.cli.gazctl.output import format_size

    for each in journals:
        stored = counted(len(each.fragments), "stored fragment")
        report(f"{each.name}: {verb} {format_size(each.size)}, with {stored}")
