"""gazctl topics delete"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl.admin import (
    EtcdConnection,
    deleter_for,
    deletion_options,
    refuse,
    report_journals,
)
from gazette.cli.gazctl.connection import BrokerConnection
from gazette.cli.gazctl.terminal import counted, progress, report
from gazette.errors import NotFound

if TYPE_CHECKING:
    from gazette.journal.client import JournalClient


@click.command("delete")
@click.argument("topic")
@deletion_options
def delete_topic(
    broker: BrokerConnection,
    etcd: EtcdConnection,
    topic: str,
    dry_run: bool,
    force: bool,
    file_root: Path | None,
) -> None:
    """Delete a topic with all its messages, so that its name is free again.

    It uses your own credentials for the blob store. It refuses while an application has offsets in
    the topic, or is running and publishes to it. If it is cut short, run it again.

    \b
    gazctl topics delete clicks --dry-run
    gazctl topics delete clicks
    """
    from gazette.cli.gazctl.output import format_size
    from gazette.message.lifecycle import journals_to_delete

    async def delete(client: "JournalClient") -> None:
        deleter = await deleter_for(client, file_root)
        if not (journals := await journals_to_delete(deleter, topic)):
            raise NotFound(f"there is no topic {topic!r}; see `gazctl topics list`")
        if not force:
            refuse(f"delete {topic}", await _objections(client, etcd, topic))
        if not dry_run:
            with progress("Deleting", sum(len(each.fragments) for each in journals)) as advance:
                await deleter.delete(journals, advance)
        verb, size = "would delete" if dry_run else "deleted", sum(each.size for each in journals)
        report_journals(journals, verb)
        whole = f"{counted(len(journals), 'journal')}, {format_size(size)}"
        report(f"{verb.capitalize()} {topic}: {whole}.")
        report(
            "A new topic of this name begins at offset 0, so discard saved positions in it, and "
            "give Spark streams that read it a new checkpoint."
        )

    broker.run(delete)


async def _objections(client: "JournalClient", etcd: EtcdConnection, topic: str) -> list[str]:
    from gazette.consumer.admin.inventory import readers_of, writers_of

    async with etcd.applications(client) as applications:
        reading = [
            f"{each.name} reads it, and would skip the start of a new topic of that name; stop it, "
            f"and run `gazctl apps reset {each.name}` or `gazctl apps delete {each.name}`"
            for each in readers_of(topic, applications)
        ]
        writing = [
            f"{each.name} is {each.state}, and publishes to it; stop it"
            for each in writers_of(topic, applications)
            if each.state in ("running", "backfilling")
        ]
    return await etcd.objections(client) + reading + writing
