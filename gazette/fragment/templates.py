"""Path postfix templates, which sort a journal's fragments into folders. No I/O."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from gazette.errors import InvalidInput
from gazette.fragment.go_time import MONTHS, WEEKDAYS, format_time
from gazette.fragment.names import Fragment
from gazette.fragment.template_functions import FUNCTIONS, Named, text_of
from gazette.fragment.template_syntax import Choice, Name, Node, Pipeline, Term, parse
from gazette.fragment.urls import MAX_KEY_BYTES
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import value_of
from gazette.protocol.validation.fields import check_clean_path, shown

MAX_TEMPLATE_LENGTH = 2048
MAX_POSTFIX_BYTES = 512

_Names = dict[str, Any]
_Lookup = Callable[[str], str]


def check_template(text: str) -> None:
    """Raise InvalidInput for an unsupported form, or a branch that gives no clean path."""
    # Days of one digit show padding with spaces.
    time = datetime(2006, 1, 2, 15, 4, 5, tzinfo=UTC)
    names = _names("a/journal", Fragment("a/journal", 0, 1), time, lambda _: "v", lambda _: "v")
    _postfix(text, names, every_branch=True)


def postfix_for(
    spec: pb.JournalSpec,
    fragment: Fragment,
    first_append_time: float | datetime,
    registers: pb.LabelSet,
) -> str:
    """The folders between the journal's name and the fragment's. The time may be a Unix time.

    Raises InvalidInput if the template is unsupported, or gives no clean path for these values.
    """
    if not spec.fragment.path_postfix_template:
        return ""
    if isinstance(first_append_time, datetime):
        first_append_time = first_append_time.timestamp()
    names = _names(
        spec.name,
        fragment,
        datetime.fromtimestamp(first_append_time, UTC),
        lambda name: value_of(spec.labels, name),
        lambda name: value_of(registers, name),
    )
    postfix = _postfix(spec.fragment.path_postfix_template, names, every_branch=False)
    # A store's whole URL is longer than what it adds to a path.
    longest_url = max((len(url.encode()) for url in spec.fragment.stores), default=0)
    if longest_url + len(fragment._replace(postfix=postfix).path.encode()) > MAX_KEY_BYTES:
        raise InvalidInput(f"with it, the fragment's key could exceed {MAX_KEY_BYTES} bytes")
    return postfix


def _names(
    journal: str, fragment: Fragment, time: datetime, label: _Lookup, register: _Lookup
) -> _Names:
    of_time = {
        "Format": lambda layout: format_time(time, layout),
        "Year": time.year,
        "Month": Named(time.month, MONTHS[time.month - 1]),
        "Day": time.day,
        "YearDay": time.timetuple().tm_yday,
        "Weekday": Named(time.isoweekday() % 7, WEEKDAYS[time.weekday()]),
        "Hour": time.hour,
        "Minute": time.minute,
        "Second": time.second,
        "Unix": int(time.timestamp()),
    }
    return {
        **FUNCTIONS,
        **{f".Spool.FirstAppendTime.{name}": value for name, value in of_time.items()},
        **{f".Spool.FirstAppendTime.UTC.{name}": value for name, value in of_time.items()},
        ".Spool.Begin": fragment.begin,
        ".Spool.End": fragment.end,
        ".Spool.Journal": fragment.journal,
        ".Spool.CompressionCodec": Named(fragment.codec, pb.CompressionCodec.Name(fragment.codec)),
        ".Spool.Registers.ValueOf": register,
        ".JournalSpec.Name": journal,
        ".JournalSpec.LabelSet.ValueOf": label,
    }


def _postfix(template: str, names: _Names, *, every_branch: bool) -> str:
    try:
        if len(template) > MAX_TEMPLATE_LENGTH:
            raise InvalidInput(f"it is longer than {MAX_TEMPLATE_LENGTH} characters")
        text = "".join(_render(parse(template), names, every_branch))
        # An absent label leaves an empty part. A ".." stays, to be refused.
        postfix = "/".join(part for part in text.split("/") if part not in ("", "."))
        check_clean_path(postfix, "its result", 0, MAX_POSTFIX_BYTES)
    except InvalidInput as error:
        raise InvalidInput(f"path template {shown(template)}: {error}") from None
    return postfix


def _render(nodes: list[Node], names: _Names, every_branch: bool) -> Iterator[str]:
    for node in nodes:
        if not isinstance(node, Choice):
            yield text_of(_evaluate(node, names))
            continue
        for condition, body in node.branches:
            if condition is None or _evaluate(condition, names) or every_branch:
                yield from _render(body, names, every_branch)
                if not every_branch:
                    break


def _evaluate(term: Term, names: _Names, *arguments: str | int) -> str | int:
    if isinstance(term, Name):
        if term.text not in names:
            raise InvalidInput(f"{term.text} is not supported")
        if callable(value := names[term.text]):
            try:
                result: str | int = value(*arguments)
            except TypeError:
                raise InvalidInput(f"{term.text} is given the wrong arguments") from None
            return result
        term = value
    if arguments:
        raise InvalidInput(f"{arguments[0]!r} is given to something that takes no arguments")
    if isinstance(term, Pipeline):
        piped: list[str | int] = []
        for head, *rest in term.commands:
            piped = [_evaluate(head, names, *(_evaluate(part, names) for part in rest), *piped)]
        return piped[0]
    return term
