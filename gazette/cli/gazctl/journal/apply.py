"""gazctl journals apply and edit"""

from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, broker_options

if TYPE_CHECKING:
    from gazette.protocol import broker_pb2 as pb


@click.command("apply")
@options.specs
@options.dry_run("Print the request, and change nothing.")
@options.max_txn_size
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
    from gazette.cli.gazctl.applying import read_specs
    from gazette.protocol.journal_yaml import changes_from_yaml

    _apply(broker, changes_from_yaml(*read_specs(specs)), dry_run, max_txn_size)


@click.command("edit")
@options.selector("The journals to edit.")
@options.dry_run("Print the request, and change nothing.")
@options.max_txn_size
@broker_options
def edit_journals(
    broker: BrokerConnection, selector: str, dry_run: bool, max_txn_size: int
) -> None:
    """Edit journals' specs in GAZ_EDITOR, EDITOR or vi, and apply the changes.

    \b
    gazctl journals edit -l topic=clicks
    """
    from gazette.cli.gazctl.applying import edit
    from gazette.cli.gazctl.selection import select_journals
    from gazette.protocol.journal_yaml import changes_from_yaml, listing_to_yaml

    listing = listing_to_yaml(select_journals(broker, selector))
    edit(listing, changes_from_yaml, lambda changes: _apply(broker, changes, dry_run, max_txn_size))


def _apply(
    broker: BrokerConnection, changes: list["pb.ApplyRequest.Change"], dry_run: bool, size: int
) -> None:
    from gazette.cli.gazctl.applying import apply_in_batches, apply_or_rehearse
    from gazette.protocol import broker_pb2 as pb

    apply_or_rehearse(
        pb.ApplyRequest(changes=changes),
        changes,
        lambda: broker.run(lambda client: apply_in_batches(client.apply, changes, size)),
        lambda: {j.spec.name: j.mod_revision for j in broker.run(lambda client: client.list(""))},
        dry_run,
    )
