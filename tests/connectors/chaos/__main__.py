"""Runs each system's campaign, and then shows that its planted bugs are caught."""

import asyncio
import functools
import importlib
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import click

from tests.connectors.chaos.campaign import Campaign

# Each is a module here, whose SCENARIO is a subclass of Scenario.
SYSTEMS = ("kafka", "postgres")
_FAULTS_FOR_A_BUG = 10

say = functools.partial(print, flush=True)


@click.command(help=__doc__)
@click.argument("systems", nargs=-1, type=click.Choice(SYSTEMS))
@click.option("--faults", default=100, show_default=True, help="0 runs only the planted bugs.")
@click.option("--seed", type=int, help="Fixes which faults are drawn, though not their timing.")
@click.option("--bugs/--no-bugs", default=True, show_default=True)
def main(systems, faults, seed, bugs):
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    seed = random.randrange(10**6) if seed is None else seed
    passed = []
    for system in systems or SYSTEMS:
        kind = importlib.import_module(f"{__package__}.{system}").SCENARIO
        if faults:
            say(f"{system}, seed {seed}:")
            passed.append(_run(kind, seed, faults, None))
        for bug in kind.bugs if bugs else ():
            say(f"{system}, with the bug {bug}:")
            passed.append(_run(kind, seed, _FAULTS_FOR_A_BUG, bug))
    sys.exit(not all(passed))


def _run(kind, seed, faults, bug):
    directory, began = Path(tempfile.mkdtemp(prefix="gazette-chaos-")), time.monotonic()
    say(f"  logs are in {directory}, and stay there after a failure")
    outcome = asyncio.run(Campaign(kind(directory), seed, bug, say).run(faults))
    for (group, fault), count in sorted(outcome.faults.items()):
        say(f"  {group}, {fault}: {count}")
    for line in filter(None, [outcome.checked, *outcome.anomalies[:5], *outcome.troubles[:5]]):
        say(f"  {line}")
    if bug:
        verdict = "caught" if (is_right := bool(outcome.anomalies)) else "NOT CAUGHT"
    else:
        is_right = not (outcome.anomalies or outcome.troubles)
        verdict = "no anomaly" if is_right else "FAILED"
    say(f"  {verdict}, after {outcome.faults.total()} faults in {time.monotonic() - began:.0f} s")
    if is_right:
        shutil.rmtree(directory)
    return is_right


main()
