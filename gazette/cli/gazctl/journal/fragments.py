"""gazctl journals fragments and prune"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, broker_options
from gazette.cli.gazctl.terminal import counted, report

if TYPE_CHECKING:
    from gazette.cli.gazctl.output import Column
    from gazette.journal.client import JournalClient
    from gazette.protocol import broker_pb2 as pb


@click.command("fragments")
@options.selector("List only the fragments of these journals.", required=False)
@options.output_format("table", "json", "proto", help="The json form has a line for each.")
@options.unix_time("--from", "since", help="Only fragments stored at or after this Unix time.")
@options.unix_time("--to", "until", help="Only fragments stored before this Unix time.")
@click.option("--url-ttl", type=options.duration, default="0s", help="Add URLs that last so long.")
@broker_options
def list_fragments(
    broker: BrokerConnection,
    selector: str,
    output_format: str,
    since: int,
    until: int,
    url_ttl: float,
) -> None:
    """List the fragments that journals are stored as.

    \b
    gazctl journals fragments -l topic=clicks
    gazctl journals fragments -l topic=clicks -o json --url-ttl 1h | jq -r .signed_url
    """
    from gazette.cli.gazctl.output import format_sparse_json
    from gazette.cli.gazctl.selection import for_each, has_content, raise_failures
    from gazette.protocol import broker_pb2 as pb

    async def list_all(client: "JournalClient") -> None:
        names = [j.spec.name for j in await client.list(selector) if has_content(j.spec)]
        results = await for_each(
            "Listing",
            names,
            lambda name: client.fragments(
                name, signed_for=url_ttl, begin_mod_time=since, end_mod_time=until
            ),
        )
        listed = [fragments for fragments in results if isinstance(fragments, list)]
        if output_format == "table":
            click.echo(_table([f for fragments in listed for f in fragments], url_ttl > 0))
        for fragments in listed:
            if output_format == "json":
                click.echo("".join(f"{format_sparse_json(f)}\n" for f in fragments), nl=False)
            elif output_format == "proto":
                click.echo(str(pb.FragmentsResponse(fragments=fragments)), nl=False)
        raise_failures(results)

    broker.run(list_all)


def _table(listed: list["pb.FragmentsResponse._Fragment"], with_urls: bool) -> str:
    from gazette.cli.gazctl.output import format_age, format_columns, format_size
    from gazette.protocol import broker_pb2 as pb

    now = time.time()
    columns: list[Column[pb.FragmentsResponse._Fragment]] = [
        ("Journal", lambda f: f.spec.journal),
        ("Offset", lambda f: str(f.spec.begin)),
        ("Length", lambda f: format_size(f.spec.end - f.spec.begin)),
        ("Persisted", lambda f: format_age(now - f.spec.mod_time) if f.spec.mod_time else ""),
        ("SHA1", lambda f: f"{f.spec.sum.part1 >> 16:012x}..."),
        ("Compression", lambda f: pb.CompressionCodec.Name(f.spec.compression_codec)),
    ]
    if with_urls:
        columns.append(("URL", lambda f: f.signed_url))
    return format_columns(columns, listed)


@click.command("prune")
@options.selector("The journals to prune.")
@options.dry_run()
@options.file_root("The folder that holds file:/// stores, as it is mounted here.")
@broker_options
def prune_journals(
    broker: BrokerConnection, selector: str, dry_run: bool, file_root: Path | None
) -> None:
    """Delete the fragments that are older than their journal's retention.

    It uses your own credentials for the store. Journals without a retention are kept whole, and
    so are recovery logs: see `gazctl shards prune`. A journal's last stored fragment marks its
    end, and stays until the journal is suspended.

    \b
    gazctl journals prune -l topic=clicks --dry-run
    gazctl journals prune -l topic=clicks --file-root .gazette/fragments
    """
    import asyncio

    from gazette.cli.gazctl.output import format_size
    from gazette.cli.gazctl.selection import for_each, has_content, raise_failures, select_journals
    from gazette.errors import InvalidInput
    from gazette.fragment.names import Fragment
    from gazette.fragment.retention import expired
    from gazette.fragment.stores import Stores
    from gazette.recoverylog.pruning import without_nested

    specs = [j.spec for j in select_journals(broker, selector) if has_content(j.spec)]
    stores, verb = Stores(file_root), "would delete" if dry_run else "deleted"
    sizes: list[int] = []

    def delete(fragment: Fragment) -> bool:
        if fragment.store.startswith("file:") and not file_root:
            raise InvalidInput(f"{fragment.journal} has a file:/// store; add --file-root")
        store = stores.get(fragment.store)
        # Brokers list a deleted fragment until their next refresh.
        if found := store.exists(fragment.path):
            store.remove(fragment.path)
        return found

    async def prune(client: "JournalClient", spec: "pb.JournalSpec") -> None:
        listed = [Fragment.from_proto(each.spec) for each in await client.fragments(spec.name)]
        listed = await without_nested(client, spec.name, listed)  # A Go broker lists them too.
        # Oldest first, so that a run that is cut short leaves no hole.
        old = sorted(expired(spec, listed, time.time()))
        missing = 0
        for fragment in old:
            if dry_run or await asyncio.to_thread(delete, fragment):
                sizes.append(fragment.length)
            else:
                missing += 1
        if old:
            done = f"{verb} {counted(len(old) - missing, 'fragment')} before offset {old[-1].end}"
            report(f"{spec.name}: {done}" + (f"; {missing} not in the store" if missing else ""))

    results = broker.run(lambda client: for_each("Pruning", specs, lambda s: prune(client, s)))
    report(f"{verb.capitalize()} {counted(len(sizes), 'fragment')}, {format_size(sum(sizes))}.")
    raise_failures(results)
