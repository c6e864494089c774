"""Runs applications on their real stores, with no servers and a virtual clock."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar

from gazette.consumer.dead_letters.records import DeadLetter, Redrive, identity
from gazette.consumer.loading import Definition, resolve, resolve_all
from gazette.consumer.lookups import topics_of
from gazette.consumer.query.definition import query_of
from gazette.consumer.query.owners import owner_of
from gazette.consumer.setup.advice import advice_on
from gazette.consumer.setup.wiring import AnyApplication
from gazette.consumer.timers.microseconds import datetime_of, micros_in, micros_of
from gazette.errors import InvalidInput
from gazette.message.keys import AnyKey
from gazette.message.partitions import Partitions
from gazette.message.publisher import Publisher
from gazette.message.topic import Topic
from gazette.testing.crashes import Action, check_crashes, contents_of
from gazette.testing.journals import wire_together
from gazette.testing.simulation import Simulation

M = TypeVar("M")

Factory = Callable[[], AnyApplication]

_START = datetime(2030, 1, 1, tzinfo=UTC)


class Harness:
    """Each call returns once every shard has committed all that follows from it.

    An exception that would fail a shard is raised by the call that set it off.
    """

    def __init__(
        self,
        application: Definition | Sequence[Definition],
        *,
        factory: Factory | None = None,
        start: datetime = _START,
    ) -> None:
        self._wirings = wire_together(resolve_all(application, factory))
        for advice in (advice for wiring in self._wirings for advice in advice_on(wiring)):
            warnings.warn(advice, stacklevel=2)
        self._start = micros_of(start, "start")
        if self._start <= 0:
            raise InvalidInput(f"start must be after 1970 began, not {start}")
        self._run = Simulation(self._wirings, self._start)
        self._publisher = Publisher(transactional=False)
        self._actions: list[Action] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._run.close()

    @property
    def now(self) -> datetime:
        """The virtual time, which is also `txn.now`."""
        return datetime_of(self._run.now)

    def feed(self, topic: Topic[M], messages: M | Iterable[M]) -> None:
        """Publish a message, or an iterable of them, to a source or a lookup's topic."""
        partitions = self._source(topic)
        single = (*topic.shape.classes, str, bytes, Mapping)
        is_one = isinstance(messages, single) or not isinstance(messages, Iterable)
        self._do(*self._appends(partitions, [messages] if is_one else messages))  # type: ignore[arg-type]

    def feed_raw(self, topic: Topic[Any], content: bytes | str, *, partition: int = 0) -> None:
        """Append bytes, or text as UTF-8, to one of a source's journals, as curl would."""
        journals = self._source(topic).journals
        if not 0 <= partition < len(journals):
            raise InvalidInput(f"{topic!r} has partitions 0 to {len(journals) - 1}")
        batches = {
            journals[partition]: content.encode() if isinstance(content, str) else bytes(content)
        }
        self._do(lambda run: run.append(batches))

    def poll(self) -> None:
        """Let each connector's source publish all that it finds. Other calls do this too."""
        self._do(Simulation.settle)

    def advance(self, duration: timedelta) -> None:
        """Move the clock on. Each timer fires with the clock at its own time."""
        micros = micros_in(duration, "the time to advance by", zero=True)
        self._do(lambda run: run.advance(micros))

    def restart(self, factory: Factory | None = None) -> None:
        """Kill every shard and recover it from its log, with other code if `factory` is given.

        Of several applications, the one that has the name of the factory's gets the other code.
        """
        wirings = dict(self._run.wirings)
        if factory is not None:
            name = self._name_of(factory if len(wirings) > 1 else None)
            lookups = wirings[name].lookups
            if isinstance(factory, type):  # Only a class can have other lookups.
                known = {each.topic.name: each.journals for each in self._readable()}
                lookups = {
                    layer: Partitions(topic, known.get(topic.name) or topic.journal_names())
                    for layer, topic in topics_of(factory).items()
                }
            wirings[name] = dataclasses.replace(wirings[name], factory=factory, lookups=lookups)
        self._do(lambda run: run.restart(wirings))

    def split(self, key: AnyKey | None = None, *, application: Definition | None = None) -> None:
        """As `gazctl shards split`, for every shard or for the one that owns the key."""
        name = self._name_of(application)
        self._do(lambda run: run.split(name, key))

    def read(self, topic: Topic[M]) -> list[M]:
        """All the committed messages of an output, one partition after another."""
        for wiring in self._wirings:
            if topic in wiring.outputs:
                return self._run.read(wiring.outputs[topic])
        raise InvalidInput(f"{topic!r} is not among the application's outputs")

    def query(self, method: Callable[..., Any], /, **params: Any) -> Any:
        """As Client.query."""
        query = query_of(method)
        if query is None:
            raise InvalidInput(f"{method!r} is not marked with @gazette.query")
        name = self._name_of(owner_of(method) if len(self._wirings) > 1 else None)
        texts = query.encode_arguments(params)
        answer = self._run.query(name, query, query.decode_arguments(texts))
        self._actions.append(
            lambda run: (query.name, run.query(name, query, query.decode_arguments(texts)))
        )
        return answer

    def store(self, key: AnyKey | None = None, *, application: Definition | None = None) -> Any:
        """The store of the shard that owns the key, for reading. One shard needs no key."""
        name = self._name_of(application)
        if key is not None:
            return self._run.primary_for(name, key).processor.store
        if len(primaries := self._run.primaries_of(name)) > 1:
            raise InvalidInput(f"there are {len(primaries)} shards; give store() a key")
        return primaries[0].processor.store

    def dead_letters(self) -> list[DeadLetter]:
        """Those that have not been redriven, oldest first within each application."""
        return [letter for topics in self._lettering() for letter in _unsettled(self._run, *topics)]

    def redrive(self) -> None:
        """As `gazctl dead-letters redrive`."""
        topics = self._lettering()

        def redrive(run: Simulation) -> None:
            # Each run has letters of its own, as a crash upstream moves their offsets.
            waiting = [(each[1], _unsettled(run, *each)) for each in topics]
            for redrives, letters in waiting:
                requests = [Redrive.of(letter) for letter in letters if letter.is_whole]
                whole, *halves = self._appends(redrives, requests)
                for append in [whole] if run is self._run else halves:
                    append(run)

        self._do(redrive)

    def check_crashes(
        self,
        *,
        state: Callable[[Any], object] = contents_of,
        reset: Callable[[], object] | None = None,
    ) -> list[str]:
        """Repeat all calls so far, once for each step of each commit, with a crash at that step.

        Raises AssertionError if outputs, answers or `state(store)` ever differ from a run without
        a crash. Returns the steps. Each feed is cut in two commits, so that a crash splits it.
        `reset` is called before each run, to put an outside system back as it was at first.
        """
        return check_crashes(self._wirings, self._start, self._actions, state, reset)

    def _name_of(self, application: Definition | None) -> str:
        names = list(self._run.wirings)
        if application is None:
            if len(names) > 1:
                raise InvalidInput(f"the harness runs {', '.join(names)}; say which application")
            return names[0]
        kind = application if isinstance(application, type) else resolve(application).application
        if (name := getattr(kind, "name", None)) in names:
            return str(name)
        # A factory may have given its instances a name that their class lacks.
        if len(heirs := [w for w in self._wirings if issubclass(w.application, kind)]) == 1:
            return heirs[0].application.name
        raise InvalidInput(
            f"{kind.__name__} is none of the harness's applications, which are {', '.join(names)}"
        )

    def _source(self, topic: Topic[M]) -> Partitions[M]:
        for source in self._readable():
            if source.topic is topic:
                return source
        raise InvalidInput(f"{topic!r} is not among the application's sources or lookups")

    def _readable(self) -> list[Partitions[Any]]:
        wirings = [*self._wirings, *self._run.wirings.values()]
        return [each for w in wirings for each in (*w.sources, *w.lookups.values())]

    def _lettering(self) -> list[tuple[Partitions[DeadLetter], Partitions[Redrive]]]:
        found = [
            (w.dead_letters, w.redrives) for w in self._wirings if w.dead_letters and w.redrives
        ]
        if not found:
            titles = " or ".join(wiring.application.__name__ for wiring in self._wirings)
            raise InvalidInput(f"{titles} does not set dead_letters = True")
        return found

    def _appends(self, partitions: Partitions[Any], messages: Iterable[Any]) -> tuple[Action, ...]:
        """One for all the messages, and then one for each half of them."""
        by_journal: dict[str, list[bytes]] = {}
        for message in messages:
            journal = partitions.journal_for(message)
            by_journal.setdefault(journal, []).append(partitions.framing.encode(message))
        halves: list[dict[str, bytes]] = []
        for is_second in (False, True):
            for journal, frames in by_journal.items():
                middle = (len(frames) + 1) // 2
                if half := frames[middle:] if is_second else frames[:middle]:
                    self._publisher.add_frames(journal, partitions.framing, b"".join(half))
            halves.append(self._publisher.take())
        first, second = halves
        whole = {journal: first[journal] + second.get(journal, b"") for journal in first}
        return (
            lambda run: run.append(whole),
            lambda run: run.append(first, is_first_half=True),
            lambda run: run.append(second),
        )

    def _do(self, action: Action, *parts: Action) -> None:
        """Act now, and remember the action, or else its parts, for check_crashes."""
        try:
            action(self._run)
        except Exception:
            self._actions += [functools.partial(_failing, part) for part in parts or [action]]
            raise
        self._actions += parts or [action]


def _unsettled(
    run: Simulation, letters: Partitions[DeadLetter], redrives: Partitions[Redrive]
) -> list[DeadLetter]:
    settled = set(map(identity, run.read(redrives)))
    return [letter for letter in run.read(letters) if identity(letter) not in settled]


def _failing(action: Action, run: Simulation) -> None:
    """The test has seen this fail a shard, and went on."""
    with contextlib.suppress(Exception):
        action(run)
