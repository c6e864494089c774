"""Counts 400,000 bids, which span 200 s and 26,000 auctions, in windows of 10 s."""

from bench import harness, report
from bench.nexmark import generator
from bench.nexmark.comparison import Comparison, slow_rounds
from bench.nexmark.systems import PATHWAY, SPARK, Peer
from bench.report import OURS, at_least
from bench.windows import apps

_FOLDING = f"{OURS}, with a Python fold"
_EMPTY = f"{OURS}, with an empty handler"


def main(repeats: int) -> None:
    against_spark(repeats)
    against_pathway(slow_rounds(repeats))


def against_spark(rounds: int) -> None:
    _compare(rounds, SPARK, lead=2)


def against_pathway(rounds: int) -> None:
    _compare(rounds, PATHWAY, lead=3)


def _compare(rounds: int, peer: Peer, lead: float) -> None:
    with Comparison(generator.bids(harness.scaled(400_000)), [peer]) as comparison:
        for application in (apps.Tumbling, apps.Hopping, apps.Sessions):
            ours, targets = {OURS: application}, [at_least(lead, of=peer.name)]
            silent = {}
            if application is apps.Tumbling and peer is SPARK:
                ours[_FOLDING] = apps.Folding
                targets.append(at_least(1, system=_FOLDING, of=peer.name))
                silent[_EMPTY] = apps.Ignoring
                targets.append(report.ratio(system=_EMPTY, of=peer.name))
            rates = comparison.rates(rounds, application.name, ours, silent)
            work = f"Windows, {application.name}, beside {peer.name}"
            report.record(work, "messages/s", rates, *targets)
