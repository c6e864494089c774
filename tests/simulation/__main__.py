"""Draws a schedule of faults from each seed, simulates it, and checks the promises."""

import argparse
import sys
from collections import Counter

from tests.chaos.__main__ import seeds
from tests.simulation.planted import BUGS
from tests.simulation.schedule import draw, draw_outages, draw_splits
from tests.simulation.simulator import simulator


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=seeds, default="1-200", help="a number, or a range")
    parser.add_argument(
        "--outages",
        dest="draw",
        action="store_const",
        const=draw_outages,
        default=draw,
        help="draw power cuts and other total outages",
    )
    parser.add_argument(
        "--splits",
        dest="draw",
        action="store_const",
        const=draw_splits,
        help="split shards in the midst of the faults",
    )
    parser.add_argument("--plan", action="store_true", help="only print the schedules")
    parser.add_argument("--shrink", action="store_true", help="drop the faults that do not matter")
    parser.add_argument(
        "--planted",
        nargs="+",
        choices=BUGS,
        metavar="BUG",
        help="draw schedules until each of these bugs is caught",
    )
    return parser.parse_args()


def campaign(simulate, arguments):
    reached, failures = Counter(), 0
    for scenario in map(arguments.draw, arguments.seed):
        outcome = simulate(*scenario)
        reached.update(outcome["reached"])
        print(f"{_title(scenario)}: {outcome['anomaly'] or 'no anomaly'}")
        if outcome["anomaly"]:
            failures += 1
            outcome = _shrink(simulate, scenario, outcome) if arguments.shrink else outcome
            print(f"  {outcome['replay']}")
    print(", ".join(f"{count} {state}" for state, count in sorted(reached.items())))
    print(f"{len(arguments.seed)} schedules, {failures} with an anomaly")
    return not failures


def hunt(simulate, bug, arguments):
    """Only a schedule that is sound without the bug counts as catching it."""
    for count, scenario in enumerate(map(arguments.draw, arguments.seed), 1):
        if not (found := simulate(*scenario._replace(bug=bug))["anomaly"]):
            continue
        if found.startswith(("crash:", "died:")) or "Traceback" in found:
            print(f"{bug}: it may no longer fit the product: {found}")
            return False
        if unrelated := simulate(*scenario)["anomaly"]:
            print(f"{bug}: {_title(scenario)} fails without it too: {unrelated}")
        else:
            print(f"{bug}: caught after {count} schedules, by {_title(scenario)}: {found}")
        return not unrelated
    print(f"{bug}: not caught by {len(arguments.seed)} schedules")
    return False


def _shrink(simulate, scenario, outcome):
    kind = outcome["anomaly"].partition(":")[0]
    for fault in scenario.faults:
        fewer = scenario._replace(faults=[each for each in scenario.faults if each is not fault])
        if (tried := simulate(*fewer))["anomaly"].startswith(kind):
            scenario, outcome = fewer, tried
    return outcome


def _title(scenario):
    kinds = ", ".join(sorted({fault.kind for fault in scenario.faults}))
    return f"seed {scenario.seed} ({scenario.replication} replicas; {kinds})"


def main():
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    if arguments.plan:
        for scenario in map(arguments.draw, arguments.seed):
            print(_title(scenario), *scenario.faults, sep="\n  ")
        return True
    with simulator() as simulate:
        if not arguments.planted:
            return campaign(simulate, arguments)
        missed = [bug for bug in arguments.planted if not hunt(simulate, bug, arguments)]
        return not missed


if __name__ == "__main__":
    sys.exit(not main())
