from contextlib import contextmanager
from unittest.mock import patch

import gazette
from gazette.consumer.ownership.division import Division
from gazette.message.ranges import WHOLE

LOWER, UPPER = WHOLE.parts(2)
USERS = [f"user-{n}" for n in range(12)]
LOW = next(user for user in USERS if LOWER.owns(user))
HIGH = next(user for user in USERS if UPPER.owns(user))


class Click(gazette.Message, frozen=True):
    user: str | None
    n: int = 0


class Note(gazette.Message, frozen=True, order=True):
    kind: str
    user: str
    n: int = 0


CLICKS = gazette.Topic("clicks", Click, key="user")
NOTES = gazette.Topic("notes", Note, key="user")


class Base(gazette.Application):
    name = "app"
    sources = (CLICKS,)
    outputs = (NOTES,)


def clicks(n=0):
    return [Click(user, n) for user in USERS]


def processors(harness):
    return [primary.processor for primary in harness._run.primaries]


@contextmanager
def never_swept(is_on=True):
    """The other half's rows stay, so only hiding keeps them out of sight."""
    add_sweep = Division._add_sweep

    def add_idle_sweep(division, name, what, sweep, owners):
        return add_sweep(division, name, what, lambda cursor, rows: cursor, owners)

    if not is_on:
        yield
        return
    with patch.multiple(Division, _add_sweep=add_idle_sweep, is_sweeping=False):
        yield
