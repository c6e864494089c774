"""Compares Gazette first with the engines of the JVM, and then with the libraries for Python."""

from collections.abc import Sequence

from bench import harness, report
from bench.nexmark import generator, queries
from bench.nexmark.comparison import Comparison, Rates, fastest, geometric_mean, slow_rounds
from bench.nexmark.systems import BYTEWAX, FLINK_SQL, PATHWAY, PYFLINK, QUIX, SPARK, Peer
from bench.report import OURS, at_least, ratio
from bench.results import Target

# Each of these runs Python for every event. Pathway's expressions run in Rust.
_IN_PYTHON = BYTEWAX, PYFLINK, QUIX
_FASTEST = "The fastest in Python"


def main(repeats: int) -> None:
    against_engines(repeats)
    against_libraries(slow_rounds(repeats))


def against_engines(rounds: int) -> None:
    events = harness.scaled(500_000)
    means = geometric_mean(_run_queries(rounds, events, (SPARK, FLINK_SQL)))
    _record("geometric mean", events, means, at_least(1, of=SPARK.name), ratio(of=FLINK_SQL.name))


def against_libraries(rounds: int) -> None:
    events, peers = harness.scaled(100_000), (PATHWAY, *_IN_PYTHON)
    by_query = _run_queries(rounds, events, peers)
    for rates in by_query:  # For each query, whichever is fastest at it.
        rates[_FASTEST] = fastest(rates, [peer.name for peer in _IN_PYTHON])
    targets = at_least(1.5, of=_FASTEST), *(ratio(of=peer.name) for peer in peers)
    _record("geometric mean", events, geometric_mean(by_query), *targets)


def _run_queries(rounds: int, events: int, peers: Sequence[Peer]) -> list[Rates]:
    by_query = []
    with Comparison(generator.events(events), peers) as comparison:
        for application in queries.APPLICATIONS:
            rates = comparison.rates(rounds, application.name, {OURS: application})
            _record(application.name, events, rates, *(ratio(of=peer.name) for peer in peers))
            by_query.append(rates)
    return by_query


def _record(work: str, events: int, rates: Rates, *targets: Target) -> None:
    report.record(f"Nexmark {work}, {events:,} events", "events/s", rates, *targets)
