"""Runs Gazette and some peers in turn, on one input."""

import contextlib
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from bench import report
from bench.harness import Absent
from bench.nexmark.answers import Input
from bench.nexmark.events import Event
from bench.nexmark.measured import Measured
from bench.nexmark.on_gazette import Broker
from bench.nexmark.systems import Peer, Running

Rates = dict[str, list[float] | Absent]


class Comparison(contextlib.ExitStack):
    def __init__(self, events: list[Event], peers: Sequence[Peer]) -> None:
        super().__init__()
        self._events, self._peers = events, peers

    def __enter__(self) -> "Comparison":
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gazette-bench-")))
            self._input = Input(folder / "events.jsonl", self._events)
            self._broker = stack.enter_context(Broker(self._input.events))
            self._running = {p.name: stack.enter_context(Running(p, folder)) for p in self._peers}
            self.push(stack.pop_all())
        return self

    def rates(
        self,
        rounds: int,
        query: str,
        ours: Mapping[str, type[Measured]],
        silent: Mapping[str, type[Measured]] | None = None,
    ) -> Rates:
        """Events a second in each round, for each of our applications and each peer.

        The `silent` ones only read the input, and so have no answer to check.
        """
        given = self._input
        systems = {
            name: partial(self._broker.rate, app, given, query) for name, app in ours.items()
        }
        systems |= {name: partial(self._silent_rate, app) for name, app in (silent or {}).items()}
        systems |= {name: partial(peer.rate, given, query) for name, peer in self._running.items()}
        return report.in_turn(rounds, systems)

    def _silent_rate(self, application: type[Measured]) -> float:
        outcome, _ = self._broker.run(application)
        return self._input.count / outcome.seconds


def slow_rounds(repeats: int) -> int:
    """For peers that take minutes over a round."""
    return max(1, repeats // 3)


def geometric_mean(queries: Sequence[Rates]) -> Rates:
    """Round by round. A system that was skipped on any query has no mean."""
    means: Rates = {}
    for name in queries[0]:
        runs = [query[name] for query in queries]
        if skipped := [run for run in runs if isinstance(run, Absent)]:
            means[name] = skipped[0]
        else:
            means[name] = [statistics.geometric_mean(one) for one in zip(*runs, strict=True)]
    return means
