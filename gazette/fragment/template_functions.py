"""The functions that a path template may call, behaving as Go's do."""

import operator
import re
from collections.abc import Callable
from typing import Any

from gazette.errors import InvalidInput

_VERB = re.compile(r"%([-+0]*)([1-9][0-9]?)?(?:\.([0-9]{1,2}))?(.?)")
_LONGEST_TEXT = 4096


class Named(int):
    """A number that prints as a name, like a month."""

    name: str

    def __new__(cls, number: int, name: str) -> "Named":
        named = super().__new__(cls, number)
        named.name = name
        return named


def text_of(value: str | int) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value.name if isinstance(value, Named) else str(value)


def _printf(layout: str, *values: str | int) -> str:
    rest = list(values)

    def replace(match: re.Match[str]) -> str:
        flags, width, precision, verb = match.groups("")
        if match[0] == "%%":
            return "%"
        if not rest:
            raise InvalidInput(f"printf has no value for {match[0]}")
        value = rest.pop(0)
        is_text = type(value) is not int
        sizes = f"{width}.{precision}" if precision else width
        if verb in ("s", "v") and is_text:
            text = text_of(value)[: int(precision) if precision else None]
            if "-" in flags:
                return text.ljust(int(width or 0))
            return text.rjust(int(width or 0), "0" if "0" in flags else " ")
        if verb in ("d", "v") and type(value) in (int, Named):
            return f"%{flags}{sizes}d" % value
        if verb in ("x", "X", "o") and not is_text:
            return f"%{flags}{sizes}{verb}" % value
        raise InvalidInput(f"printf cannot format {text_of(value)!r} as {match[0]}")

    text = _VERB.sub(replace, layout)
    if rest:
        raise InvalidInput(f"printf {layout!r} has more values than verbs")
    if len(text) > _LONGEST_TEXT:
        raise InvalidInput(f"printf gives more than {_LONGEST_TEXT} characters")
    return text


def _comparing(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def checked(left: Any, right: Any) -> bool:
        if isinstance(left, str) != isinstance(right, str):
            raise InvalidInput("it compares text with a number")
        return compare(left, right)

    return checked


_equal = _comparing(operator.eq)

FUNCTIONS: dict[str, Callable[..., str | int]] = {
    "printf": _printf,
    "not": operator.not_,
    "and": lambda first, *rest: next((v for v in (first, *rest) if not v), (first, *rest)[-1]),
    "or": lambda first, *rest: next((v for v in (first, *rest) if v), (first, *rest)[-1]),
    "eq": lambda left, right, *others: True in [_equal(left, v) for v in (right, *others)],
    **{name: _comparing(getattr(operator, name)) for name in ("ne", "lt", "le", "gt", "ge")},
}
