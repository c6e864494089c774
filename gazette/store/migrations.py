"""Runs each step of a schema's history once."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from gazette.errors import DataError, InvalidInput
from gazette.store.checks import check_format
from gazette.store.contract import Table

T = TypeVar("T")

_FORMAT = b"1"


def migrate(
    where: str,
    versions: Table,
    steps: Sequence[str | Callable[[T], object]],
    run_sql: Callable[[str], object],
    target: T,
) -> None:
    """Run the steps that `versions` does not count yet, in the caller's transaction."""
    if isinstance(steps, str) or not isinstance(steps, Sequence):
        raise InvalidInput(f"{where}: migrations must be a list of SQL texts or functions")
    if (found := versions.get(b"format")) is None:
        versions.put(b"format", _FORMAT)
    else:
        check_format(where, found, _FORMAT)
    done = int(versions.get(b"migrations") or 0)
    if done > len(steps):
        raise DataError(
            f"{where} has had {done} migrations, but this code lists only {len(steps)}; "
            "run the newer code, and never remove a migration from the list"
        )
    for number, step in enumerate(steps[done:], done + 1):
        try:
            run_sql(step) if isinstance(step, str) else step(target)
        except Exception as error:
            error.add_note(f"in migration {number} of {where}")
            raise
        versions.put(b"migrations", b"%d" % number)
