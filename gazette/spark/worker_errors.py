"""How an error in one of Spark's Python workers reaches the user."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

from gazette import errors
from gazette.errors import GazetteError

_CONSUMER = str(Path(errors.__file__).with_name("consumer"))
# Spark gives the driver a task's error only as text, among pages of its own.
_TASK_ERROR = re.compile(r"<(\w+)>\n(.*?)\n</\1>", re.DOTALL)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Spark shows a worker's whole traceback, causes included, which buries our message."""
    try:
        yield
    except GazetteError as error:
        raise type(error)(f'format("gazette"): {error}') from None


def pack_error(error: Exception, place: str) -> RuntimeError:
    """What a task raises, so that the driver can find the error again."""
    kind = type(error).__name__
    return RuntimeError(f"<{kind}>\n{place}: {_describe(error)}\n</{kind}>")


def unpack_error(job_error: Exception) -> GazetteError | None:
    if found := _TASK_ERROR.search(str(job_error)):
        kind: type[GazetteError] = getattr(errors, found[1], GazetteError)
        return kind(found[2])
    return None


def _describe(error: Exception) -> str:
    if isinstance(error, GazetteError):
        return "\n".join([str(error), *getattr(error, "__notes__", ())])
    report = traceback.TracebackException.from_exception(error)
    # From where the framework last called the application.
    ours = [i for i, frame in enumerate(report.stack) if frame.filename.startswith(_CONSUMER)]
    del report.stack[: max(ours, default=0)]
    return "".join(report.format()).rstrip()
