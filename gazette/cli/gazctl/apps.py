"""gazctl apps list, reset and delete"""

import json
import os
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.admin import (
    EtcdConnection,
    deleter_for,
    deletion_options,
    etcd_options,
    refuse,
    report_journals,
)
from gazette.cli.gazctl.connection import BrokerConnection, GazctlGroup
from gazette.cli.gazctl.terminal import counted, progress, report
from gazette.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from gazette.consumer.admin.erasure import Erasure
    from gazette.consumer.admin.inventory import Installed
    from gazette.journal.client import JournalClient

_sql = click.option(
    "--sql", metavar="MODULE:FUNCTION", help="Connects to the database of its SQLStore."
)


@click.command("list")
@options.output_format("table", "json", help="The json form has a line for each.")
@etcd_options
def list_apps(broker: BrokerConnection, etcd: EtcdConnection, output_format: str) -> None:
    """List the applications that have run on the cluster, with the topics that they use.

    \b
    gazctl apps list
    gazctl apps list --etcd.address http://etcd-1:2379 -o json
    """
    from gazette.cli.gazctl.output import NONE, format_table
    from gazette.consumer.admin.inventory import topics_in

    async def describe_all(client: "JournalClient") -> list[dict[str, Any]]:
        async with etcd.applications(client) as applications:
            return [
                {
                    "name": each.name,
                    "state": each.state,
                    "shards": len(each.view.items),
                    "consumers": sorted(member.endpoint for member in each.view.members.values()),
                    "reads": topics_in(each.inputs),
                    "publishes": topics_in(each.outputs),
                }
                for each in applications
            ]

    listed = broker.run(describe_all)
    if output_format == "json":
        click.echo("".join(f"{json.dumps(each)}\n" for each in listed), nl=False)
        return
    rows = [
        [",".join(v) or NONE if isinstance(v, list) else str(v) for v in each.values()]
        for each in listed
    ]
    click.echo(format_table(["Name", "State", "Shards", "Consumers", "Reads", "Publishes"], rows))


@click.command("reset")
@click.argument("name", metavar="APPLICATION")
@_sql
@deletion_options
def reset_app(**arguments: Any) -> None:
    """Have a stopped application start afresh, from the beginning of its sources.

    It deletes its state, offsets and dead letters, and keeps only shard specs that were edited by
    hand. Its outputs stay in their topics, and it will publish them again.

    \b
    gazctl apps reset totals --dry-run
    gazctl apps reset totals --sql app:connect
    """
    _erase(is_reset=True, **arguments)


@click.command("delete")
@click.argument("name", metavar="APPLICATION")
@_sql
@deletion_options
def delete_app(**arguments: Any) -> None:
    """Delete a stopped application: its shards, state and dead letters. Its topics stay.

    \b
    gazctl apps delete totals --dry-run
    gazctl apps delete totals
    """
    _erase(is_reset=False, **arguments)


def _erase(
    broker: BrokerConnection,
    etcd: EtcdConnection,
    name: str,
    sql: str | None,
    dry_run: bool,
    force: bool,
    file_root: Path | None,
    is_reset: bool,
) -> None:
    from gazette.consumer.admin.erasure import Erasure

    connect = _load(sql) if sql else None

    async def erase(client: "JournalClient") -> None:
        async with etcd.applications(client, name) as applications:
            known = {each.name: each for each in applications}
            if name not in known:
                raise NotFound(f"there is no application {name!r}; see `gazctl apps list`")
            erasure = Erasure(known[name], await deleter_for(client, file_root), is_reset, connect)
            await erasure.prepare(applications)
            if not force:
                objections = await etcd.objections(client) + erasure.objections
                refuse(f"{'reset' if is_reset else 'delete'} {name}", objections)
            if not dry_run:
                with progress("Deleting", sum(len(j.fragments) for j in erasure.journals)) as step:
                    await erasure.carry_out(step)
            _report(erasure, dry_run)
            _report_outputs(known[name], applications, is_reset)

    broker.run(erase)


def _load(reference: str) -> Callable[[], Any]:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        connect: Callable[[], Any] = pkgutil.resolve_name(reference)
    except Exception as error:
        raise InvalidInput(f"--sql: cannot import {reference}: {error}") from error
    if not callable(connect):
        raise InvalidInput(f"--sql: {reference} is not a function; write MODULE:FUNCTION")
    return connect


def _report(erasure: "Erasure", dry_run: bool) -> None:
    application, kept = erasure.application, erasure.kept_shards
    report_journals(erasure.journals, "would delete" if dry_run else "deleted")
    parts = [
        counted(len(application.view.items) - len(kept), "shard"),
        counted(len(erasure.journals), "journal"),
        f"{counted(len(erasure.keys), 'key')} in etcd",
        *([f"{counted(erasure.sql_rows, 'row')} in its database"] if erasure.connect else []),
    ]
    verbs = ("Reset", "Would reset") if erasure.is_reset else ("Deleted", "Would delete")
    report(f"{verbs[dry_run]} {application.name}: {', '.join(parts)}.")
    if kept:
        report(f"The specs of {', '.join(kept)} were edited by hand, and stay.")
    if erasure.connect:
        report("Its own tables stay. Drop them before it starts, as its migrations will run again.")


def _report_outputs(erased: "Installed", applications: list["Installed"], is_reset: bool) -> None:
    from gazette.consumer.admin.inventory import readers_of, topics_in

    topics = [t for t in topics_in(erased.outputs) if t != f"dead-letters/{erased.name}"]
    if not topics:
        return
    again = ", and will be published again" if is_reset else ""
    report(f"Its outputs stay in {', '.join(topics)}{again}.")
    readers = {each.name for topic in topics for each in readers_of(topic, applications)}
    if is_reset and (others := sorted(readers - {erased.name})):
        report(
            f"{', '.join(others)} would then consume them twice. To prevent that, reset those too, "
            "and delete the topics, before it starts."
        )


apps = GazctlGroup(
    "apps",
    commands=[list_apps, reset_app, delete_app],
    help="List, reset and delete applications by name.\n\n\b\n"
    "gazctl apps list\ngazctl apps reset totals --dry-run",
)
