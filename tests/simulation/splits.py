"""Shards that are split while the faults go on, and the promises that only a split can break.

Both stages are taught to split. The first also sets a timer for each click, which must fire once.
"""

import asyncio
import contextlib
import random
from collections import Counter
from datetime import UTC, datetime

import gazette
from gazette.consumer.admin.client import ShardClient
from gazette.consumer.ownership.division import Division
from gazette.consumer.setup.ranges import range_of
from gazette.consumer.splitting import parent
from gazette.consumer.txn.processor import Processor
from gazette.errors import GazetteError, InvalidInput
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.protocol.extension_pb2 import SplitRequest, SplitResponse
from tests.simulation.applications import KEYS, Click, First, Second, Step, firsts
from tests.simulation.cluster import address
from tests.simulation.machines.environment import EPOCH
from tests.simulation.probes import around

echoes = gazette.Topic("echoes", Click, key="key")

# After each of these, `strike_in_split` may strike the consumer that has taken it.
STEPS = {
    "prepare": (parent.Splitter, "prepare"),
    "fork": (parent, "fork"),
    "decide": (parent, "decide"),
    "narrow": (Processor, "_narrow"),
}
_STRIKES = ("kill", "kill", "pause", "depose", "isolate", "deafen", "restart")
_TIMER_SECONDS = 1.5
_SPLITS_IN_A_ROW = 3


class Splits:
    """Make it before any consumer starts."""

    def __init__(self, cluster, history, workload):
        self._world, self._history, self._workload = cluster.world, history, workload
        self._process = cluster.processes["client"]
        self._fired = Counter()
        self._halves = set()
        self._armed = Counter()
        self.faults = None
        self._teach_applications()
        self._watch()
        self._process.start(self._follow_echoes())

    @property
    def unfired_timers(self):
        outputs = self._history.outputs.items()
        due = (step for (topic, _), steps in outputs if topic == firsts.name for step in steps)
        return [(s.key, s.number) for s in due if not self._fired[s.key, s.number]]

    def have_timers_fired(self):
        outputs = self._history.outputs.items()
        due = sum(len(steps) for (topic, _), steps in outputs if topic == firsts.name)
        return len(self._fired) >= due and not self.unfired_timers

    def split(self, application):
        """As the command does. The operator may give up, and may then withdraw the request."""
        task = self._process.start(self._operate(application))
        return task.cancel if self._world.random.random() < 0.3 else lambda: None

    def strike_in_split(self, step):
        self._armed[step] += 1
        return lambda: None

    def _teach_applications(self):
        def on_split(application, txn, owns):
            txn.store.db.conn.create_function("owns", 1, owns)
            txn.store.db.execute("DELETE FROM stamps WHERE NOT owns(key)")

        @around(First, "consume")
        def _(consume, application, txn, click):
            at = datetime.fromtimestamp(EPOCH + self._world.now + _TIMER_SECONDS, UTC)
            txn.set_timer((click.key, click.number), at)  # By true time, whatever the host's skew.
            consume(application, txn, click)

        First.outputs += (echoes,)
        First.on_timer = lambda _, txn, key: txn.publish(echoes, Click(*key))
        First.owner_key = lambda _, key: key[0] if isinstance(key, tuple) else key
        Second.sources = (gazette.Topic.from_selector("prefix=firsts/", Step, key="key"),)
        Second.on_split = on_split

    def _watch(self):
        @around(Division, "open")
        def _(open_store, division, *arguments):
            open_store(division, *arguments)
            if division.keys.range.begin:
                self._halves.add(division.keys.shard_id)
                self._history.reached["splits"] = len(self._halves)

        @around(Processor, "answer")
        def _(answer, processor, query, arguments):
            stamp, shard = answer(processor, query, arguments), processor._shard
            if int(stamp) and not shard.key_range.owns(arguments["key"]):
                self._world.anomaly("state in both halves", f"{shard.id} has {arguments['key']}")
            return stamp

        for step, place in STEPS.items():
            around(*place)(self._striking_after(step))

    def _striking_after(self, step):
        def strike():
            if self._armed[step]:
                self._armed[step] -= 1
                self._history.reached["strikes within a split"] += 1
                world, host = self._world, self._world.current.name
                begin = getattr(self.faults, world.random.choice(_STRIKES))
                length = world.random.uniform(0, 5)
                world.after(
                    world.random.choice([0, 0.002]), lambda: world.after(length, begin(host))
                )

        async def awaiting(call, *arguments):
            result = await call(*arguments)
            strike()
            return result

        def calling(call, *arguments):
            call(*arguments)
            strike()

        return calling if step == "narrow" else awaiting

    async def _operate(self, application):
        request, left = None, _SPLITS_IN_A_ROW
        try:
            while left and not self._workload.is_stopping:
                # A refusal passes with its cause, such as a shard that has failed for a while.
                with contextlib.suppress(GazetteError):
                    async with self._client(application) as client:
                        request = request or await self._choose(client)
                        if request and await self._has_split(client, request):
                            request, left = None, left - 1
                await asyncio.sleep(0.2)
        except asyncio.CancelledError:
            if request and random.random() < 0.5:
                request.action = SplitRequest.CANCEL
                with contextlib.suppress(GazetteError):
                    async with self._client(application) as client:
                        await client.split(request)
                        self._history.reached["splits withdrawn"] += 1

    def _client(self, application):
        return ShardClient(address(f"{application}{random.randint(1, 2)}"), timeout=3)

    async def _choose(self, client):
        """One whose range has a key that is in use."""
        key, specs = random.choice(KEYS), [shard.spec for shard in (await client.list()).shards]
        if not (specs := [spec for spec in specs if range_of(spec).owns(key)]):
            return None
        spec = random.choice(specs)
        return SplitRequest(shard=spec.id, key_range=str(range_of(spec)), action=SplitRequest.START)

    async def _has_split(self, client, request):
        try:
            response = await client.split(request)
        except InvalidInput as error:
            if "cannot be split" in str(error):
                self._world.anomaly("split refused", error)
            raise
        return response.state in (SplitResponse.STARTING, SplitResponse.SPLIT)

    async def _follow_echoes(self):
        async with JournalClient(address("west2"), patience=None) as journals:
            await resolve_topic(journals, echoes)
        client, seen = gazette.AsyncClient(address("west2"), patience=None), 0
        while True:
            async with self._workload._readers._unless_damaged():
                count = 0
                async for echo in client.read(echoes, block=True):
                    if (count := count + 1) > seen:
                        seen = count
                        self._note(echo)

    def _note(self, echo):
        self._fired[echo.key, echo.number] += 1
        self._history.reached["timers fired"] += 1
        if self._fired[echo.key, echo.number] > 1:
            self._world.anomaly("timer fired twice", echo)
