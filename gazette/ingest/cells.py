"""How the text of a cell becomes the JSON of a field. What could be read two ways is refused."""

import contextlib
import re
from collections.abc import Callable, Iterable
from datetime import datetime, time
from zoneinfo import ZoneInfo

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
_LOCAL_DATE = re.compile(
    r"(?P<first>\d{1,2})(?P<mark>[/.-])(?P<second>\d{1,2})(?P=mark)(?P<year>\d{4}|\d\d)"
    r"(?:(?P<gap>,? )\d{1,2}:\d\d(?P<seconds>:\d\d)?(?P<half> [AP]M)?)?"
)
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
        clock = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?"
        offset = "(?:Z|[+-][0-9]{2}:[0-9]{2})"
        moment = f"{_DATE}T{clock}{offset}" + "?" * (not options.time_zone)
        ways: dict[str, tuple[str, str, Callable[[str], str]]] = {
            "integer": (_INTEGER, "", self._integer),
            "number": (number, "", self._number),
            "decimal": (number, '"', lambda text: f'"{self._number(text)}"'),
            "boolean": ("true|false", "", self._boolean),
            "date": (_DATE, '"', self._date),
            "date-time": (moment, '"', self._date_time),
            "time": (f"{clock}{offset}?", '"', self._time),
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
        if moment := _parse_moment(text, self._options):
            return moment
        advice = f"name its format, as in {_format_flags(text, self._options)}"
        raise self._refusal(text, "a date such as 2030-12-31", advice)

    def _date_time(self, text: str) -> str:
        moment, zone = self._moment(text), self._options.time_zone
        if zone and moment.tzinfo is None:
            moment = moment.replace(tzinfo=ZoneInfo(zone))
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                advice = "the clocks changed then, so write it as in 2030-10-27T02:30+01:00"
                raise self._refusal(text, f"one moment in {zone}", advice)
        return _quoted(moment)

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
    """Text, which loses nothing, unless every cell is plainly something else."""
    texts = {cell.strip() for cell in cells}.difference(options.null, [""])
    numbers = {_with_point(text, options) for text in texts}
    if is_key:
        kind = "integer" if texts and all(re.fullmatch(_INTEGER, n) for n in numbers) else "string"
        return {"type": kind, INFERRED: True}
    if texts and all(map(_PLAIN_NUMBER.fullmatch, numbers)):
        return {"anyOf": [{"type": "number"}, {"type": "null"}], INFERRED: True}
    if texts and {text.lower() for text in texts} <= {"true", "false"}:
        return {"anyOf": [{"type": "boolean"}, {"type": "null"}], INFERRED: True}
    has_dates = texts and (options.date_format or options.time_zone)
    if has_dates and all(_parse_moment(text, options) for text in texts):
        moments = filter(None, (_parse_moment(text, options) for text in texts))
        has_times = any(":" in text for text in texts) or any(m.time() != time() for m in moments)
        dates = {"type": "string", "format": "date-time" if has_times else "date"}
        return {"anyOf": [dates, {"type": "null"}], INFERRED: True}
    odd = [text for text in texts if not _PLAIN_NUMBER.fullmatch(_with_point(text, options))]
    if odd and all(map(_MARKED_NUMBER.fullmatch, odd)):
        raise InvalidInput(
            f"the column {name!r} has cells such as {min(odd)!r}; {_about_marks(options)}, "
            f"or keep it as text with {options.flag('text', name)}"
        )
    return {"type": "string"}


def _parse_moment(text: str, options: FileOptions) -> datetime | None:
    for pattern in options.date_format:
        with contextlib.suppress(ValueError, re.error):
            return datetime.strptime(text, pattern)
    with contextlib.suppress(ValueError):
        if re.match(_DATE, text):
            padded = re.sub(r" (?=[0-9]:)", " 0", text)  # Spreadsheets write 6:00.
            return datetime.fromisoformat(padded.replace(" UTC", "Z").upper())
    return None


def flags_for_dates(text: str, options: FileOptions) -> str | None:
    """What would make a date of this cell, if it looks like one that no field of dates reads."""
    if _LOCAL_DATE.fullmatch(text):
        return _format_flags(text, options)
    if re.fullmatch(rf"{_DATE}[ T][0-9]{{1,2}}:[0-9]{{2}}", text):
        return options.flag("time-zone", "UTC")
    return None


def _format_flags(text: str, options: FileOptions) -> str:
    return " or ".join(options.flag("date-format", each) for each in _likely_formats(text))


def _likely_formats(text: str) -> list[str]:
    """For the user to choose from, as one cell seldom shows which number is the day."""
    if not (match := _LOCAL_DATE.fullmatch(text)):
        return ["%d/%m/%Y"]
    mark, rest = match["mark"], "%Y" if len(match["year"]) == 4 else "%y"
    if match["gap"]:
        rest += match["gap"] + ("%I:%M" if match["half"] else "%H:%M")
        rest += ":%S" * bool(match["seconds"]) + " %p" * bool(match["half"])
    day_first, month_first = f"%d{mark}%m{mark}{rest}", f"%m{mark}%d{mark}{rest}"
    if int(match["first"]) > 12:
        return [day_first]
    return [month_first] if int(match["second"]) > 12 else [day_first, month_first]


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
