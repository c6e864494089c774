"""Rounds of one to three faults at once. Each round hits a cluster that is whole and working."""

import asyncio
import contextlib
import random
import signal
from collections import Counter
from dataclasses import dataclass, field

from tests.connectors.chaos.scenario import BUG
from tests.connectors.chaos.site import BROKERS, Site
from tests.support.waiting import eventually

KILL, FREEZE, PAUSE = "kill", "freeze", "freeze before a commit"
_RECOVERY_SECONDS = 120
_SUCCESSION_SECONDS = 15
_OUTSIDE_SHARE = 0.2  # Of the rounds. Its restarts are slow.


@dataclass
class Outcome:
    faults: Counter = field(default_factory=Counter)
    anomalies: list = field(default_factory=list)
    """Wrong data."""
    troubles: list = field(default_factory=list)
    """Crashes, failed shards and stalls."""
    checked: str = ""


class Campaign:
    def __init__(self, scenario, seed, bug=None, say=print):
        self._scenario, self._bug, self._say = scenario, bug, say
        self._random = random.Random(seed)
        self._outcome = Outcome()

    async def run(self, faults):
        scenario, outcome = self._scenario, self._outcome
        try:
            environment = await asyncio.to_thread(scenario.start) | {BUG: self._bug or ""}
            self._site = site = Site(scenario.directory, scenario.applications, environment)
            async with site.running():
                await asyncio.to_thread(scenario.begin, site.groups[BROKERS][-1].url)
                while await self._recover() and (left := faults - outcome.faults.total()) > 0:
                    drawn = self._draw()[:left]
                    self._say(f"  {outcome.faults.total():3} {', '.join(map(' '.join, drawn))}")
                    await asyncio.gather(*(self._inject(*fault) for fault in drawn))
                if not (outcome.anomalies or outcome.troubles):
                    outcome.anomalies, outcome.checked = await asyncio.to_thread(scenario.finish)
                    outcome.troubles = site.failures()
        finally:
            await asyncio.to_thread(scenario.close)
        return outcome

    def _draw(self):
        """At most one broker at a time, as they keep two copies of each byte."""
        scenario, draw = self._scenario, self._random
        if self._bug:
            return [scenario.bugs[self._bug]]
        groups = draw.sample(list(self._site.groups), draw.choice((1, 2, 2)))
        groups += [scenario.outside] * (draw.random() < _OUTSIDE_SHARE)
        return [
            (group, draw.choice([KILL, FREEZE] + [PAUSE] * (group in scenario.pausing)))
            for group in groups
        ]

    async def _inject(self, group, kind):
        draw, scenario = self._random, self._scenario
        delay, choice, is_long = draw.random(), draw.random(), draw.random() < 0.5
        await asyncio.sleep(delay)
        if group == scenario.outside:
            arguments = [scenario.kill] if kind == KILL else [scenario.freeze, 12 if is_long else 3]
            await asyncio.to_thread(*arguments)
        else:
            primaries = self._site.primaries(group) or self._site.groups[group]
            member = primaries[int(choice * len(primaries))]
            if kind == KILL:
                await member.kill(helpers_too=is_long)
            else:
                kind = await self._freeze(group, member, kind)
        self._outcome.faults[group, kind] += 1

    async def _freeze(self, group, member, kind):
        """Until its lease has ended and, if they can, its successors have done some work."""
        site, process, request = self._site, member.process, member.pause_request
        try:
            if kind == PAUSE:
                request.touch()
                await _within(3, lambda: not request.exists())
                with contextlib.suppress(FileNotFoundError):
                    request.unlink()
                    kind = FREEZE  # It had nothing to commit.
            process.signal(signal.SIGSTOP, helpers_too=True)
            await eventually(lambda: site.has_left(group, member), f"{member.id} to lose its lease")
            if kind == PAUSE:
                await _within(_SUCCESSION_SECONDS, lambda: site.has_primaries(group))
            await asyncio.sleep(1)
        finally:
            process.signal(signal.SIGCONT, helpers_too=True)
        return kind

    async def _recover(self):
        """Whether the campaign may go on."""
        site, scenario, outcome = self._site, self._scenario, self._outcome

        def is_spoilt():
            outcome.anomalies, outcome.troubles = list(scenario.anomalies()), site.failures()
            return bool(outcome.anomalies or outcome.troubles)

        async def has_moved():
            return is_spoilt() or await asyncio.to_thread(scenario.progress) > before

        if not await _within(_RECOVERY_SECONDS, lambda: is_spoilt() or not site.unsettled()):
            outcome.troubles.append(f"these did not recover: {', '.join(site.unsettled())}")
            return False
        before = await asyncio.to_thread(scenario.progress)
        if not await _within(_RECOVERY_SECONDS, has_moved):
            outcome.troubles.append("the cluster is whole, but nothing comes out")
            return False
        return not is_spoilt()


async def _within(seconds, condition):
    try:
        return await eventually(condition, timeout=seconds)
    except AssertionError:
        return False
