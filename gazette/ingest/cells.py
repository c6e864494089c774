"""How the text of a cell becomes the JSON of a field. What could be read two ways is refused."""

import contextlib
import re
from collections.abc import Callable, Iterable
from datetime import datetime, time

import msgspec

from gazette.errors import InvalidInput
from gazette.ingest.options import FileOptions
from gazette.message.record.document import Schema
from gazette.message.record.schemas import INFERRED, kinds_of

_INTEGER = r"-?(?:0|[1-9][0-9]*)"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_NUMBER = re.compile(r"([+-]?)(?=\.?[0-9])0*?([1-9][0-9]*|0|)(?:\.([0-9]*))?([eE][+-]?[0-9]+)?")
# Not 007, +49 or 1E5, which are more likely codes.
_PLAIN_NUMBER = re.compile(rf"{_INTEGER}(?:\.[0-9]+(?:[eE][+-]?[0-9]+)?|[eE][+-][0-9]+)?")
_MARKED_NUMBER = re.compile(r"-?(?=.*,)(?:[0-9]+|[0-9]{1,3}(?:[,.'\s][0-9]{3})+)(?:[,.][0-9]+)?")
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), "true")
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0"), "false")
_NULL_WORDS = {"null", "none", "nan", "na", "n/a", "#n/a", "nil", "-", "\\n"}


class Cells:
    """Of one column. Those that match `usual` are JSON as they stand, between `quote`s."""

    def __init__(self, name: str, field: Schema, options: FileOptions) -> None:
        self.name = name
        self._options = options
        self._is_inferred = bool(field.get(INFERRED))
        kinds = kinds_of(field)
        self.is_nullable = "null" in kinds
        kinds -= {"null"}
        kinds = {"number"} if kinds == {"integer", "number"} else kinds
        has_choices = any("enum" in each for each in field.get("anyOf", [field]))
        kind = kinds.pop() if len(kinds) == 1 else "string" if "string" in kinds else "json"
        self.is_text = kind in ("string", "") and not has_choices

        number = _INTEGER + r"(?:\.[0-9]+)?" * (options.decimal == ".")
        clock = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?(?:Z|[+-][0-9]{2}:[0-9]{2})?"
        ways: dict[str, tuple[str, str, Callable[[str], str]]] = {
            "integer": (_INTEGER, "", self._integer),
            "number": (number, "", self._number),
            "decimal": (number, '"', lambda text: f'"{self._number(text)}"'),
            "boolean": ("true|false", "", self._boolean),
            "date": (_DATE, '"', self._date),
            "date-time": (f"{_DATE}T{clock}", '"', lambda text: _quoted(self._moment(text))),
            "time": (clock, '"', self._time),
        }
        ways |= dict.fromkeys(("array", "object", "json"), (_INTEGER, "", self._json))
        usual, self.quote, self._convert = ways.get(kind, (r"[\w.-]+", '"', _quoted))
        if self.is_text:
            usual = r'[^"\\\x00-\x1f]' + ("+" if self.is_nullable else "*")
        elif options.date_format and kind in ("date", "date-time"):
            usual = r"\b\B"  # None, as a format such as %Y-%d-%m looks the same.
        self.usual = f"^(?:{usual})$"

    def json_of(self, text: str) -> str | None:
        """None leaves the field to its default. Raises ValueError."""
        if self.is_text and (text or not self.is_nullable):
            return _quoted(text)
        if not (text := text.strip()):
            return "null" if self.is_nullable else None
        return self._convert(text)

    def _refusal(self, text: str, what: str, advice: str = "") -> ValueError:
        flag = self._options.flag
        if text.lower() in _NULL_WORDS:
            advice = f"if it stands for no value, give {flag('null', text)}"
        elif self._is_inferred and not advice:
            advice = f"the column's first cells were, so for text give {flag('text', self.name)}"
        return ValueError(f"{text[:80]!r} is not {what}" + (f"; {advice}" if advice else ""))

    def _number(self, text: str) -> str:
        plain = _with_point(text, self._options)
        match = _NUMBER.fullmatch(plain)
        if not match or (self._is_inferred and not _PLAIN_NUMBER.fullmatch(plain)):
            has_marks = re.fullmatch(r"[+-]?[0-9]*[.,'\s][0-9.,'\s]+", text)
            raise self._refusal(text, "a number", _about_marks(self._options) if has_marks else "")
        sign, whole, fraction, exponent = match.groups("")
        return f"{sign.strip('+')}{whole or 0}{'.' * bool(fraction)}{fraction}{exponent}"

    def _integer(self, text: str) -> str:
        whole, _, fraction = (number := self._number(text)).partition(".")
        # 1.000 may be a thousand, and 1.2E+11 is what a spreadsheet left of a longer number.
        if "e" in number.lower() or fraction.strip("0") or len(fraction) == 3:
            raise self._refusal(
                text, "a whole number", _about_marks(self._options) * (len(fraction) == 3)
            )
        return whole

    def _boolean(self, text: str) -> str:
        if text.lower() not in _BOOLEANS:
            raise self._refusal(text, "true or false")
        return _BOOLEANS[text.lower()]

    def _moment(self, text: str) -> datetime:
        for pattern in self._options.date_format:
            with contextlib.suppress(ValueError, re.error):
                return datetime.strptime(text, pattern)
        with contextlib.suppress(ValueError):
            if re.match(_DATE, text):
                return datetime.fromisoformat(text.replace(" UTC", "Z").upper())
        advice = f"name its format, as in {self._options.flag('date-format', '%d/%m/%Y')}"
        raise self._refusal(text, "a date such as 2030-12-31", advice)

    def _date(self, text: str) -> str:
        if (moment := self._moment(text)).time() != time():
            raise self._refusal(text, "a date without a time")
        return _quoted(moment.date())

    def _time(self, text: str) -> str:
        try:
            return _quoted(time.fromisoformat(re.sub(r"^(?=[0-9]:)", "0", text)))
        except ValueError:
            raise self._refusal(text, "a time such as 23:59:00") from None

    def _json(self, text: str) -> str:
        try:
            return msgspec.json.format(text, indent=-1)
        except (msgspec.DecodeError, RecursionError):
            raise self._refusal(text, "JSON") from None


def infer_field(name: str, cells: Iterable[str], options: FileOptions, *, is_key: bool) -> Schema:
    """A number or a boolean only if every cell is plainly one. Nothing is lost as text."""
    texts = {cell.strip() for cell in cells}.difference(options.null, [""])
    numbers = {_with_point(text, options) for text in texts}
    if is_key:
        kind = "integer" if texts and all(re.fullmatch(_INTEGER, n) for n in numbers) else "string"
        return {"type": kind, INFERRED: True}
    if texts and all(map(_PLAIN_NUMBER.fullmatch, numbers)):
        return {"anyOf": [{"type": "number"}, {"type": "null"}], INFERRED: True}
    if texts and {text.lower() for text in texts} <= {"true", "false"}:
        return {"anyOf": [{"type": "boolean"}, {"type": "null"}], INFERRED: True}
    odd = [text for text in texts if not _PLAIN_NUMBER.fullmatch(_with_point(text, options))]
    if odd and all(map(_MARKED_NUMBER.fullmatch, odd)):
        raise InvalidInput(
            f"the column {name!r} has cells such as {min(odd)!r}; {_about_marks(options)}, "
            f"or keep it as text with {options.flag('text', name)}"
        )
    return {"type": "string"}


def _about_marks(options: FileOptions) -> str:
    return (
        f"name the file's marks, as in {options.flag('decimal', ',')} for 1,5 "
        f"or {options.flag('thousands', ',')} for 1,500"
    )


def _with_point(text: str, options: FileOptions) -> str:
    """The number in JSON's marks. It is left malformed if it has others than the file's."""
    if options.thousands:
        mark = r"\s" if options.thousands == " " else re.escape(options.thousands)
        grouped = rf"[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+"
        if re.fullmatch(grouped, text.partition(options.decimal)[0]):
            text = re.sub(mark, "", text)
    return text if options.decimal == "." else text.translate({ord(","): ".", ord("."): ","})


def _quoted(value: object) -> str:
    return msgspec.json.encode(value).decode()
