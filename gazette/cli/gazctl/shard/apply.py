"""gazctl shards apply and edit"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, ConsumerConnection, consumer_options
from gazette.errors import InvalidInput

if TYPE_CHECKING:
    from gazette.consumer.admin.client import ShardClient
    from gazette.protocol import consumer_pb2 as cpb

_NAMES_PER_LISTING = 100


@click.command("apply")
@options.specs
@options.dry_run("Print the request, and change nothing.")
@options.max_txn_size
@consumer_options
def apply_shards(
    broker: BrokerConnection,
    consumer: ConsumerConnection,
    specs: str,
    dry_run: bool,
    max_txn_size: int,
) -> None:
    """Create, update or delete the shards in a YAML file.

    Their sources and recovery logs must exist. Revisions work as in `gazctl journals apply`.

    \b
    gazctl shards apply <<EOF
    common:
      recovery_log_prefix: recovery/totals
      hint_prefix: /gazette/hints/totals
      hint_backups: 1
      max_txn_duration: 1s
    shards:
    - id: totals-000
      sources: [{journal: clicks/part-000}]
    EOF
    """
    from gazette.cli.gazctl.applying import read_specs
    from gazette.protocol.shard_yaml import changes_from_yaml

    content, source = read_specs(specs)
    changes = changes_from_yaml(content, source)
    _check_journals(broker, changes, source)
    _apply(consumer, changes, dry_run, max_txn_size)


@click.command("edit")
@options.selector("The shards to edit.")
@options.dry_run("Print the request, and change nothing.")
@options.max_txn_size
@consumer_options
def edit_shards(
    broker: BrokerConnection,
    consumer: ConsumerConnection,
    selector: str,
    dry_run: bool,
    max_txn_size: int,
) -> None:
    """Edit shards' specs in GAZ_EDITOR, EDITOR or vi, and apply the changes.

    \b
    gazctl shards edit -l id=totals-000
    """
    from gazette.cli.gazctl.applying import edit
    from gazette.cli.gazctl.selection import select_shards
    from gazette.protocol.shard_yaml import changes_from_yaml, listing_to_yaml

    edit(
        listing_to_yaml(select_shards(consumer, selector)),
        changes_from_yaml,
        lambda changes: _apply(consumer, changes, dry_run, max_txn_size),
        check=lambda changes, source: _check_journals(broker, changes, source),
    )


def _apply(
    consumer: ConsumerConnection, changes: list["cpb.ApplyRequest.Change"], dry_run: bool, size: int
) -> None:
    from gazette.cli.gazctl.applying import apply_in_batches, apply_or_rehearse
    from gazette.protocol import consumer_pb2 as cpb

    async def apply_all(client: "ShardClient") -> None:
        async def apply(batch: Sequence[cpb.ApplyRequest.Change]) -> int:
            return (await client.apply(batch)).header.etcd.revision

        await apply_in_batches(apply, changes, size)

    def revisions() -> dict[str, int]:
        return {s.spec.id: s.mod_revision for s in consumer.run(lambda c: c.list()).shards}

    request = cpb.ApplyRequest(changes=changes)
    apply_or_rehearse(request, changes, lambda: consumer.run(apply_all), revisions, dry_run)


def _check_journals(
    broker: BrokerConnection, changes: list["cpb.ApplyRequest.Change"], source: str
) -> None:
    from gazette.journal.client import JournalClient
    from gazette.protocol import broker_pb2 as pb
    from gazette.protocol import labels
    from gazette.protocol.validation import strip_meta

    framed = (labels.JSON_LINES, labels.CSV, labels.FIXED_PROTOBUF, labels.AVRO)
    needs: list[tuple[str, str, str, Sequence[str]]] = []
    for spec in (change.upsert for change in changes):
        needs += [(spec.id, "sources", strip_meta(each.journal), framed) for each in spec.sources]
        if prefix := spec.recovery_log_prefix:
            needs += [
                (spec.id, "recovery_log_prefix", f"{prefix}/{spec.id}", [labels.RECOVERY_LOG])
            ]
    names = sorted({journal for _, _, journal, _ in needs})
    content_types: dict[str, str] = {}

    async def look_up(client: JournalClient) -> None:
        for at in range(0, len(names), _NAMES_PER_LISTING):
            named = labels.label_set({"name": names[at : at + _NAMES_PER_LISTING]})
            for journal in await client.list(pb.LabelSelector(include=named)):
                found = labels.value_of(journal.spec.labels, labels.CONTENT_TYPE)
                content_types[journal.spec.name] = found

    broker.run(look_up)
    for shard, field, journal, wanted in needs:
        place = f"{source}: shard {shard}: {field}"
        if journal not in content_types:
            raise InvalidInput(f"{place}: there is no journal {journal}; apply its spec first")
        if content_types[journal] not in wanted:
            raise InvalidInput(
                f"{place}: journal {journal} needs the label content-type: {' or '.join(wanted)}"
            )
