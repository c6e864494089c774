"""Repeats a test's actions with a crash at each step, and compares what comes of them."""

import reprlib
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import msgspec

from gazette.consumer.dead_letters.records import DeadLetter
from gazette.consumer.setup.wiring import Wiring
from gazette.errors import InvalidInput
from gazette.protocol.validation import strip_meta
from gazette.store.contract import Store
from gazette.testing.interleavings import ONE_AT_A_TIME, OVERLAPPING, Interleaving
from gazette.testing.simulation import Simulation

Action = Callable[[Simulation], object]
"""Something that a test did. What it returns must not depend on crashes."""

_SHOWN_CRASHES = 5
_short = reprlib.Repr()
_short.maxother = _short.maxstring = 200


def check_crashes(
    wirings: Sequence[Wiring],
    start: int,
    actions: Sequence[Action],
    state: Callable[[Any], object],
    reset: Callable[[], object] | None = None,
) -> list[str]:
    overlaps = False

    def outcome(
        crash_at: str | None, interleaving: Interleaving | None = None
    ) -> tuple[list[str], dict[str, object]]:
        nonlocal overlaps
        if reset is not None:
            reset()
        with closing(Simulation(wirings, start, crash_at, interleaving)) as run:
            if reset is None and any(each.processor.store.external for each in run.primaries):
                raise InvalidInput(
                    "check_crashes cannot reset an external store between its runs; give it a "
                    "reset= function that does"
                )
            answers = [answer for action in actions if (answer := action(run)) is not None]
            overlaps = overlaps or any(each.processor.hooks.overlaps for each in run.primaries)
            return run.steps, _observe(run, state, overlaps) | {"the answers to queries": answers}

    steps, expected = outcome(None)
    if not steps and not all(wiring.sources for wiring in wirings):
        raise AssertionError(
            "run again from the start, the source found nothing. Call poll() before check_crashes. "
            "If it keeps its place anywhere but in its cursor, a crash will lose or repeat "
            "messages. If the outside discards what is committed, pass a reset= that refills it"
        )
    if not steps:
        raise InvalidInput("nothing has been committed; feed the harness before check_crashes")
    if differences := _compare(expected, outcome(None)[1]):
        raise AssertionError(
            "two runs without a crash differ; does the application use a global, random numbers, "
            "or a clock other than txn.now?\n  " + "\n  ".join(differences)
        )
    if overlaps:
        _check_interleavings(lambda interleaving: outcome(None, interleaving)[1])
    crashed, reports = [], []
    for step in steps:
        try:
            reached, found = outcome(step)
        except Exception as error:
            raise AssertionError(
                f"after a crash {step}, the application raised {error!r}"
            ) from error
        if step in reached:  # A store's background threads may vary its upkeep.
            crashed.append(step)
        if differences := _compare(expected, found):
            reports.append(f"a crash {step}:\n  " + "\n  ".join(differences))
    if reports:
        raise AssertionError(
            f"{len(reports)} of {len(crashed)} crashes changed the result; is some state kept "
            "outside the store?\n" + "\n".join(reports[:_SHOWN_CRASHES])
        )
    return crashed


def _check_interleavings(outcome: Callable[[Interleaving], dict[str, object]]) -> None:
    expected = None
    for interleaving in (ONE_AT_A_TIME, *OVERLAPPING):
        when = f"when handlers start {interleaving.description}"
        try:
            found = outcome(interleaving)
        except Exception as error:
            raise AssertionError(f"{when}, the application raised {error!r}") from error
        if differences := _compare(expected := expected or found, found):
            raise AssertionError(
                f"{when}, the result is not that of running them one at a time; do two keys race "
                "on one row, reading it before an await and writing it after?\n  "
                + "\n  ".join(differences)
            )


def contents_of(store: Store) -> object:
    """All that an application keeps in one of our stores."""
    from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore

    if isinstance(store, JSONFileStore):
        return store.state
    if isinstance(store, RocksDBStore):
        return {key: _readable(raw) for key, raw in store.scan(raw=True)} | {
            (name, key): _readable(raw)
            for name in store.family_names
            for key, raw in store.family(name).scan(raw=True)
        }
    if isinstance(store, SQLiteStore):
        return {table.name: sorted(table.rows, key=repr) for table in store.db.tables}
    what = "what it has written outside" if store.external else f"a {type(store).__name__}"
    raise InvalidInput(f"pass check_crashes a state= function that reads {what}")


def _readable(raw: bytes) -> object:
    try:
        return msgspec.msgpack.decode(raw)
    except (ValueError, TypeError, msgspec.DecodeError):
        return raw


def _observe(run: Simulation, state: Callable[[Any], object], overlaps: bool) -> dict[str, object]:
    """Where handlers overlap, the outputs of different keys are in no set order."""
    seen = {f"the store of {shard}": found for shard, found in run.states(state).items()}
    for primary in run.primaries:
        with primary.processor.store.reading():
            layers = primary.processor.layer_contents()
        seen |= {f"{layer} of {primary.id}": found for layer, found in layers.items()}
    for name, wiring in run.wirings.items():
        for topic, partitions in wiring.outputs.items():
            messages = run.read(partitions)
            # Without a key, they spread at random.
            if overlaps or (topic.key is None and len(partitions.journals) > 1):
                messages.sort(key=topic.framing.encode)
            seen[f"topic {topic.name}"] = messages
        if wiring.dead_letters is not None:
            letters = [
                (letter.journal, letter.attempt, _without_uuid(letter, wiring))
                for letter in run.read(wiring.dead_letters)
            ]
            seen[f"the dead letters of {name}"] = sorted(letters) if overlaps else letters
    return seen


def _without_uuid(letter: DeadLetter, wiring: Wiring) -> bytes:
    """An application upstream stamps its outputs anew in each run."""
    journal = strip_meta(letter.journal)
    for each in (*wiring.sources, *wiring.lookups.values()):
        if journal in each.journals:
            frames = each.framing.splitter(journal, letter.offset).push(letter.raw)
            if frames and (uuid := frames.uuid_at(0)):
                return letter.raw.replace(str(uuid).encode(), b"").replace(uuid.bytes, b"")
    return letter.raw


def _compare(expected: dict[str, object], found: dict[str, object]) -> list[str]:
    differences = (_difference(expected[name], found[name], "") for name in expected)
    return [f"{name}{text}" for name, text in zip(expected, differences, strict=True) if text]


def _difference(expected: Any, found: Any, path: str) -> str | None:
    """The first one."""
    if expected == found:
        return None
    if isinstance(expected, list) and isinstance(found, list):
        expected, found = dict(enumerate(expected)), dict(enumerate(found))
    if not isinstance(expected, dict) or not isinstance(found, dict):
        if repr(expected) == repr(found):  # NaN is not equal to itself.
            return None if "nan" in repr(found) else f"{path}: differs from {_short.repr(expected)}"
        return f"{path}: expected {_short.repr(expected)}, found {_short.repr(found)}"
    for key in expected | found:
        inner = f"{path or ' at '}[{key!r}]"
        if key not in found:
            return f"{inner}: {_short.repr(expected[key])} is missing"
        if key not in expected:
            return f"{inner}: {_short.repr(found[key])} is extra"
        if text := _difference(expected[key], found[key], inner):
            return text
    return None
