"""gazctl shards split"""

import time
from typing import TYPE_CHECKING

import click

from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import (
    FAIL_OVER_SECONDS,
    BrokerConnection,
    ConsumerConnection,
    consumer_options,
)
from gazette.cli.gazctl.terminal import counted, report
from gazette.errors import GazetteError, Unavailable

if TYPE_CHECKING:
    from gazette.consumer.admin.client import ShardClient
    from gazette.protocol.consumer_pb2 import ShardSpec
    from gazette.protocol.extension_pb2 import SplitRequest, SplitResponse

_POLL_SECONDS = 0.1
_REPORT_SECONDS = 2.0


@click.command("split")
@options.selector("The shards to split. `id` selects them all.")
@options.dry_run()
@click.option("--cancel", is_flag=True, help="Withdraw their splits that are not decided yet.")
@consumer_options
def split_shards(
    broker: BrokerConnection,
    consumer: ConsumerConnection,
    selector: str,
    dry_run: bool,
    cancel: bool,
) -> None:
    """Split each selected shard in two, with its state, while it runs.

    The shard keeps the lower half of its keys, and a new one gets the upper half. Shards cannot be
    joined again. The consumers carry on if this command is stopped. While any selected shard is
    still being split, a second run only waits for that.

    \b
    gazctl shards split -l id=totals-000 --dry-run
    gazctl shards split -l id
    """
    from gazette.cli.gazctl.selection import select_shards

    specs = [shard.spec for shard in select_shards(consumer, selector)]
    consumer.run(lambda client: _Splits(client, specs, dry_run).run(cancel))


class _Splits:
    def __init__(self, client: "ShardClient", specs: "list[ShardSpec]", dry_run: bool) -> None:
        from gazette.consumer.setup.ranges import range_of

        self._client = client
        self._ranges = {spec.id: str(range_of(spec)) for spec in specs}
        self._dry_run = dry_run
        self._revision = 0

    async def run(self, cancel: bool) -> None:
        from gazette.protocol.extension_pb2 import SplitRequest, SplitResponse

        ids = list(self._ranges)
        looks = await self._ask_all(ids, SplitRequest.LOOK)
        begun = [id for id in ids if looks[id].state != SplitResponse.WHOLE]
        if cancel:
            return await self._cancel([id for id in ids if id in begun or looks[id].error])
        if begun:
            report(f"Already being split: {', '.join(begun)}. No other split is begun.")
            return None if self._dry_run else await self._follow(begun)
        # All are checked before any is begun, so that a refusal changes nothing.
        plans = await self._ask_all(ids, SplitRequest.CHECK)
        if self._dry_run:
            for id in ids:
                report(f"{id}: would become {_halves(plans[id])}")
            return report(f"Would split {counted(len(ids), 'shard')}.")
        await self._ask_all(ids, SplitRequest.START)
        await self._follow(ids)

    async def _cancel(self, ids: list[str]) -> None:
        from gazette.protocol.extension_pb2 import SplitRequest, SplitResponse

        if self._dry_run:
            return report(f"Would withdraw {counted(len(ids), 'split')}.")
        results = await self._ask_all(ids, SplitRequest.CANCEL)
        late = [id for id in ids if results[id].state != SplitResponse.WHOLE]
        for id in late:
            report(f"{id}: had already become {_halves(results[id])}")
        report(f"Withdrew {counted(len(ids) - len(late), 'split')}.")

    async def _follow(self, ids: list[str]) -> None:
        import asyncio

        from gazette.cli.gazctl.output import format_size
        from gazette.cli.gazctl.selection import raise_failures
        from gazette.protocol.extension_pb2 import SplitRequest, SplitResponse

        results: dict[str, GazetteError | None] = {}
        said: dict[str, tuple[str, int, float]] = {}
        while waiting := [id for id in ids if id not in results]:
            await asyncio.sleep(_POLL_SECONDS)
            for id in waiting:
                found = await self._ask(id, SplitRequest.LOOK)
                stage, unplayed, said_at = said.get(id, ("", 0, 0.0))
                if found.state == SplitResponse.SPLIT:
                    report(f"{id}: is now {_halves(found)}")
                    results[id] = None
                elif found.state == SplitResponse.STARTING and found.error:
                    results[id] = GazetteError(f"{id} has split, but {found.error}")
                elif found.state == SplitResponse.WHOLE or found.error:
                    if (await self._ask(id, SplitRequest.CANCEL)).state == SplitResponse.WHOLE:
                        why = found.error or "its split was withdrawn"
                        results[id] = GazetteError(f"{id} is not split: {why}")
                elif found.stage != stage or (
                    found.unplayed != unplayed and time.monotonic() > said_at + _REPORT_SECONDS
                ):
                    left = f", with {format_size(found.unplayed)} to go" if found.unplayed else ""
                    click.echo(f"{id}: {found.stage}{left}", err=True)
                    said[id] = found.stage, found.unplayed, time.monotonic()
        report(f"Split {counted(sum(each is None for each in results.values()), 'shard')}.")
        raise_failures([results[id] for id in ids])

    async def _ask_all(
        self, ids: list[str], action: "SplitRequest.Action.ValueType"
    ) -> "dict[str, SplitResponse]":
        from gazette.cli.gazctl.selection import for_each, raise_failures

        results = await for_each("Asking", ids, lambda id: self._ask(id, action))
        # The shards of an application mostly have the same thing to say.
        if len({str(each) for each in results}) == 1:
            raise_failures(results[:1])
        raise_failures(results)
        pairs = zip(ids, results, strict=True)
        return {id: each for id, each in pairs if not isinstance(each, GazetteError)}

    async def _ask(self, id: str, action: "SplitRequest.Action.ValueType") -> "SplitResponse":
        """A request names the range to divide, so it may be repeated through a fail-over."""
        import asyncio

        from gazette.protocol.extension_pb2 import SplitRequest

        deadline = time.monotonic() + FAIL_OVER_SECONDS
        while True:
            request = SplitRequest(
                shard=id, key_range=self._ranges[id], action=action, revision=self._revision
            )
            try:
                response = await self._client.split(request)
            except Unavailable as error:
                if time.monotonic() > deadline:
                    raise Unavailable(
                        f"{error}. A split that has begun goes on; see `gazctl shards list`"
                    ) from error
                await asyncio.sleep(_POLL_SECONDS)
            else:
                self._revision = max(self._revision, response.revision)
                return response


def _halves(response: "SplitResponse") -> str:
    return " and ".join(
        f"{half.shard} (keys {half.key_range}{half.consumer and f', on {half.consumer}'})"
        for half in response.halves
    )
