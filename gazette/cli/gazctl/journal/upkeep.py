"""gazctl journals reset-head, suspend and store-health"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import BrokerConnection, broker_options
from gazette.cli.gazctl.terminal import report

if TYPE_CHECKING:
    from gazette.journal.client import JournalClient

_PATIENCE_SECONDS = 10.0  # These append, which waits while brokers come and go.


@click.command("reset-head")
@options.selector("The journals to reset.")
@options.dry_run()
@broker_options
def reset_heads(broker: BrokerConnection, selector: str, dry_run: bool) -> None:
    """Let appends go on after all of a journal's brokers were lost.

    What they had not stored is given up, so first be sure that none of them can return. The journal
    goes on past a gap, so that no offset is used twice. Shards that use it then fail until you run
    `gazctl shards accept-loss`. A healthy journal is left as it is.

    \b
    gazctl journals reset-head -l topic=clicks
    """
    from gazette.fragment.resets import MOST_UNRECORDED

    async def reset(client: "JournalClient", journal: str) -> str:
        is_waiting, head = await client.is_waiting(journal), await client.head(journal)
        if dry_run and is_waiting:
            return f"would give up whatever followed offset {head}, and go on past a gap"
        if dry_run:
            return f"would go on from offset {head}"
        going_on = f"goes on from offset {(offset := await client.reset_head(journal))}"
        if offset - head >= MOST_UNRECORDED:
            return f"{going_on}; whatever followed offset {head} is lost"
        if is_waiting and offset == head:
            return f"{going_on}; its broker left no gap, so a reader past there would skip bytes"
        return going_on

    _for_each_journal(broker, selector, "Resetting", reset)


@click.command("suspend")
@options.selector("The journals to suspend.")
@click.option("-f", "--force", is_flag=True, help="Also those with content not yet stored.")
@options.dry_run()
@broker_options
def suspend_journals(broker: BrokerConnection, selector: str, force: bool, dry_run: bool) -> None:
    """Free the brokers of idle journals. The next append resumes a journal.

    \b
    gazctl journals suspend -l prefix=archive/
    """

    async def suspend(client: "JournalClient", journal: str) -> str:
        if dry_run:
            return "would be suspended" + ("" if force else ", if all its content is stored")
        if await client.suspend(journal, force=force):
            return "suspended"
        return "not suspended, as some content is not yet stored; --force stores it now"

    _for_each_journal(broker, selector, "Suspending", suspend)


@click.command("store-health")
@click.argument("store_url")
@click.option("--check-delete-prefix", metavar="PREFIX", help="Also try a deletion under this.")
@broker_options
def check_store(broker: BrokerConnection, store_url: str, check_delete_prefix: str | None) -> None:
    """Ask a broker whether it can use a fragment store.

    \b
    gazctl journals store-health s3://shop-data/live/ --check-delete-prefix recovery/
    """
    from gazette.fragment.urls import shown_url

    prefix = check_delete_prefix
    broker.run(lambda client: client.store_health(store_url, check_delete_prefix=prefix))
    report(f"Fragment store {shown_url(store_url)} is healthy")


def _for_each_journal(
    broker: BrokerConnection,
    selector: str,
    action: str,
    work: Callable[["JournalClient", str], Awaitable[str]],
) -> None:
    from gazette.cli.gazctl.selection import for_each, has_content, raise_failures, select_journals

    names = [j.spec.name for j in select_journals(broker, selector) if has_content(j.spec)]
    results = broker.run(
        lambda client: for_each(action, names, lambda name: work(client, name)),
        patience=_PATIENCE_SECONDS,
    )
    for name, result in zip(names, results, strict=True):
        if isinstance(result, str):
            report(f"{name}: {result}")
    raise_failures(results)
