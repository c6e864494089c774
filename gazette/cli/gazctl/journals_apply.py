"""gazctl journals apply"""

import sys
from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl.connection import BrokerConnection, broker_options
from gazette.errors import GazetteError, InvalidInput

if TYPE_CHECKING:
    from gazette.journal.client import JournalClient
    from gazette.protocol import broker_pb2 as pb


@click.command("apply")
@click.option("--specs", default="-", metavar="FILE", help="The YAML file; - or none for stdin.")
@click.option("--dry-run", is_flag=True, help="Print the request, and change nothing.")
@click.option(
    "--max-txn-size",
    type=click.IntRange(min=0),
    default=0,
    help="The most changes in one transaction. 0 makes just one; etcd usually allows 128.",
)
@broker_options
def apply_journals(broker: BrokerConnection, specs: str, dry_run: bool, max_txn_size: int) -> None:
    """Create, update or delete the journals in a YAML file.

    A journal without a revision is created. To update or delete one, give the revision that
    `journals list -o yaml` shows, or -1 to skip the check.

    \b
    gazctl journals apply <<EOF
    name: shop/orders
    replication: 1
    labels: [{name: content-type, value: application/x-ndjson}]
    fragment:
      length: 64MiB
      compression_codec: GZIP
      stores: ["file:///"]
      refresh_interval: 5m
    EOF
    """
    from gazette.protocol import broker_pb2 as pb
    from gazette.protocol.journal_yaml import changes_from_yaml

    changes = changes_from_yaml(_read(specs), "<stdin>" if specs == "-" else specs)
    if dry_run:
        click.echo(str(pb.ApplyRequest(changes=changes)), nl=False)
        return
    revision = broker.run(lambda client: _apply(client, changes, max_txn_size or len(changes)))
    count = "1 change" if len(changes) == 1 else f"{len(changes)} changes"
    click.echo(f"Applied {count} at revision {revision}.")


def _read(path: str) -> bytes:
    from gazette.protocol.yaml_source import MAX_BYTES

    if path == "-":
        return sys.stdin.buffer.read(MAX_BYTES + 1)
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None


async def _apply(
    client: "JournalClient", changes: list["pb.ApplyRequest.Change"], txn_size: int
) -> int:
    revision = 0
    for applied in range(0, len(changes), txn_size):
        try:
            revision = await client.apply(changes[applied : applied + txn_size])
        except GazetteError as error:
            if not applied:
                raise
            last = changes[applied - 1]
            raise GazetteError(
                f"{error}. Earlier transactions applied {applied} of {len(changes)} changes,"
                f" through {last.delete or last.upsert.name}"
            ) from error
    return revision
