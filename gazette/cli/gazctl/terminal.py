"""What a command says while it works: progress for a person, and lines for anyone."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator


def report(line: str) -> None:
    """Print what was done. A reader that has left does not stop the work half way."""
    try:
        print(line, flush=True)
    except BrokenPipeError:
        discard_output()


def discard_output() -> None:
    """Without this, Python's last flush of a closed pipe would fail again."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """One line without control characters, for text that an application wrote."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


@contextlib.contextmanager
def progress(
    action: str, total: int | None = None, *, in_bytes: bool = False, wanted: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances a bar on stderr, which only a terminal gets."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda _: None
        return
    import rich.console
    import rich.progress as bars

    amount = bars.DownloadColumn(binary_units=True) if in_bytes else bars.MofNCompleteColumn()
    columns = (bars.TextColumn(action), bars.BarColumn(), amount, bars.TimeElapsedColumn())
    console = rich.console.Console(stderr=True)
    with bars.Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda step: bar.advance(task, step)
