"""Compares Gazette with the fast peers on a long input, and with the others on a short one."""

from collections.abc import Mapping

from bench import harness, report
from bench.nexmark import generator, queries
from bench.nexmark.comparison import Comparison, geometric_mean, slow_rounds
from bench.nexmark.systems import BYTEWAX, FLINK_SQL, PATHWAY, PYFLINK, QUIX, SPARK, Peer
from bench.report import OURS, at_least, ratio

_OVER_PYTHON = 1.5  # Over each peer that runs Python for every event. Pathway runs none.


def main(repeats: int) -> None:
    against_fast_peers(repeats)
    against_slow_peers(slow_rounds(repeats))


def against_fast_peers(rounds: int) -> None:
    _compare(rounds, 400_000, {BYTEWAX: _OVER_PYTHON, SPARK: 1, FLINK_SQL: None})


def against_slow_peers(rounds: int) -> None:
    _compare(rounds, 40_000, {PYFLINK: _OVER_PYTHON, QUIX: _OVER_PYTHON, PATHWAY: None})


def _compare(rounds: int, size: int, leads: Mapping[Peer, float | None]) -> None:
    """`leads` has the target for the geometric mean, where there is one."""
    events, by_query = harness.scaled(size), []
    ratios = [ratio(of=peer.name) for peer in leads]
    with Comparison(generator.events(events), list(leads)) as comparison:
        for application in queries.APPLICATIONS:
            by_query.append(
                rates := comparison.rates(rounds, application.name, {OURS: application})
            )
            work = f"Nexmark {application.name}, {events:,} events"
            report.record(work, "events/s", rates, *ratios)
    targets = [at_least(x, of=peer.name) if x else ratio(of=peer.name) for peer, x in leads.items()]
    work = f"Nexmark, geometric mean, {events:,} events"
    report.record(work, "events/s", geometric_mean(by_query), *targets)
