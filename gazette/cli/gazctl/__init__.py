"""The gazctl command. Each subcommand imports the library when it runs, so `--help` is quick."""

import click

from gazette.cli.gazctl.apps import apps
from gazette.cli.gazctl.attach_uuids import attach_uuids
from gazette.cli.gazctl.connection import GazctlGroup
from gazette.cli.gazctl.dead_letters import dead_letters
from gazette.cli.gazctl.journal.append import append_to_journals
from gazette.cli.gazctl.journal.apply import apply_journals, edit_journals
from gazette.cli.gazctl.journal.fragments import list_fragments, prune_journals
from gazette.cli.gazctl.journal.listing import list_journals
from gazette.cli.gazctl.journal.read import read_journals
from gazette.cli.gazctl.journal.upkeep import check_store, reset_heads, suspend_journals
from gazette.cli.gazctl.shard.accept_loss import accept_loss
from gazette.cli.gazctl.shard.apply import apply_shards, edit_shards
from gazette.cli.gazctl.shard.listing import list_shards
from gazette.cli.gazctl.shard.logs import prune_shards, recover_shard
from gazette.cli.gazctl.shard.split import split_shards
from gazette.cli.gazctl.shard.state import get_entry, run_sql, scan_entries
from gazette.cli.gazctl.shard.unassign import unassign_shards
from gazette.cli.gazctl.tokens import mint_token
from gazette.cli.gazctl.topic import topics
from gazette.cli.print_config import print_config


@click.group(
    cls=GazctlGroup,
    commands=[apps, attach_uuids, dead_letters, mint_token, print_config, topics],
    ini_file="gazctl.ini",
)
@click.version_option(package_name="gazette-streams")
def main() -> None:
    """Manage a Gazette cluster.

    \b
    gazctl topics list
    gazctl apps list
    gazctl journals list --primary
    gazctl journals read -l topic=totals --committed --block
    gazctl shards list --lag
    """


@main.group(
    commands=[
        append_to_journals,
        apply_journals,
        check_store,
        edit_journals,
        list_fragments,
        list_journals,
        prune_journals,
        read_journals,
        reset_heads,
        suspend_journals,
    ]
)
def journals() -> None:
    """Manage, read and append to journals.

    \b
    gazctl journals list -l prefix=shop/
    gazctl journals read -l name=shop/orders --tail --block
    """


@main.group(
    commands=[
        accept_loss,
        apply_shards,
        edit_shards,
        get_entry,
        list_shards,
        prune_shards,
        recover_shard,
        run_sql,
        scan_entries,
        split_shards,
        unassign_shards,
    ]
)
def shards() -> None:
    """Manage the shards of the application at --consumer.address.

    \b
    gazctl shards list --consumer.address http://totals:8081 --lag --why
    gazctl shards unassign -l id --failed
    """
