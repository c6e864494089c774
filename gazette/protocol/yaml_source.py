"""Typed values out of a YAML file, with errors that give the file, line and field."""

import codecs
import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import yaml

from gazette.errors import InvalidInput
from gazette.protocol.durations import parse_nanos
from gazette.protocol.validation.fields import shown

MAX_BYTES = 16 << 20
MAX_DEPTH = 100
MAX_VALUES = 1_000_000  # Counted after aliases are expanded.

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?([kmg]i?)?b", re.IGNORECASE)
_BYTES_OF_UNIT = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_SLIPS = {
    r" *\t\s*[^\s#]": "indent with spaces, not tabs",
    r"[^#\"']*\N{NO-BREAK SPACE}": "this line has a no-break space; type a plain one",
    r"```": "remove the ``` lines around the text",
}


def parse_yaml(content: bytes | str, source: str) -> "Value":
    """The root of the one document in a file. `source` is the file's name in errors."""
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"{source}: is over {MAX_BYTES >> 20} MiB; split it into several files")
    text = content if isinstance(content, str) else _decode(content, source)
    try:
        _check_expansion(text, source)
        root = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = " ".join(filter(None, [error.context, error.problem]))
        line, problem = _common_slip(text, line) or (line, problem)
        raise InvalidInput(f"{source}:{line}: not valid YAML: {problem}") from None
    except yaml.YAMLError as error:
        raise InvalidInput(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None
    if root is None:
        raise InvalidInput(f"{source}: holds no specs")
    return Value(root, source, "")


def _common_slip(text: str, failed_line: int) -> tuple[int, str] | None:
    """A cause that is hard to see, which the parser may notice a line or two late."""
    lines = list(enumerate(text.split("\n")[:failed_line], start=1))
    for number, line in reversed(lines[-3:]):
        for pattern, advice in _SLIPS.items():
            if re.match(pattern, line):
                return number, advice
    return None


def _decode(content: bytes, source: str) -> str:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{source}:{line}: not UTF-8 text; save the file as UTF-8") from None


def _check_expansion(text: str, source: str) -> None:
    """Bound the tree before building it: a few aliases can stand for billions of values."""
    count = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # The values and depth under each anchor.
    open_nodes: list[tuple[str | None, int]] = []
    deepest = [0]  # For each open node, the greatest depth yet under it.
    for event in yaml.parse(text, _LOADER):
        values, depth = 0, 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, count))
            deepest.append(0)
            anchored[event.anchor] = (MAX_VALUES + 1, 0)  # An alias inside it would be endless.
            values = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_before = open_nodes.pop()
            depth = deepest.pop() + 1
            anchored[anchor] = (count - count_before, depth)
        elif isinstance(event, yaml.AliasEvent):
            values, depth = anchored.get(event.anchor, (1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            values = 1
        count += values
        deepest[-1] = max(deepest[-1], depth)
        if count > MAX_VALUES or len(open_nodes) + depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InvalidInput(
                f"{source}:{line}: too large; with aliases expanded, a file"
                f" may hold {MAX_VALUES:,} values, nested {MAX_DEPTH} deep"
            )


@dataclass(frozen=True)
class Value:
    node: yaml.Node
    source: str
    field: str

    @property
    def line(self) -> int:
        return int(self.node.start_mark.line) + 1

    def error(self, problem: str) -> InvalidInput:
        field = f" {self.field}:" if self.field else ""
        return InvalidInput(f"{self.source}:{self.line}:{field} {problem}")

    def renamed(self, field: str) -> "Value":
        return Value(self.node, self.source, field)

    def fields(self, known: Collection[str]) -> dict[str, "Value"]:
        """The entries of a mapping, less those that are null."""
        entries = self._entries(known)
        return {key: value for key, value in entries.items() if value.node.tag != _TAG + "null"}

    def items(self) -> list["Value"]:
        if not isinstance(self.node, yaml.SequenceNode):
            raise self.error("must be a list, with a '- ' before each item")
        return [Value(node, self.source, self.field) for node in self.node.value]

    def text(self) -> str:
        """A scalar as it was typed, so that 007 or no stay what they look like."""
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("must be a single value; put it in quotes if it begins with { or [")
        return str(self.node.value)

    def boolean(self) -> bool:
        value = yaml.constructor.SafeConstructor.bool_values.get(self.text().lower())
        if value is None:
            raise self.error(f"must be true or false, not {shown(self.text())}")
        return value

    def integer(self, bits: int = 64) -> int:
        text = self.text()
        try:
            octal = re.fullmatch(r"[-+]?0[0-7_]+", text)
            return self._fitting(int(text, 8 if octal else 0), bits)
        except InvalidInput:
            raise
        except ValueError:
            raise self.error(f"must be a whole number, not {shown(text)}") from None

    def size(self) -> int:
        """Bytes, as a number or like 64MiB."""
        if found := _SIZE.fullmatch(self.text()):
            return self._fitting(int(Fraction(found[1]) * _BYTES_OF_UNIT[(found[2] or "").lower()]))
        return self.integer()

    def nanoseconds(self) -> int:
        if self.node.tag == _TAG + "int":
            return self.integer()
        text = self.text()
        try:
            return parse_nanos(text)
        except InvalidInput as error:
            raise self.error(str(error)) from None

    def choice(self, choices: Mapping[str, int]) -> int:
        """An enum's value, by number or by name in any letter case."""
        text = self.text()
        for name, number in choices.items():
            if text.upper() in (name, str(number)):
                return number
        raise self.error(f"{shown(text)} is not known; {_suggestion(text.upper(), choices)}")

    def _fitting(self, number: int, bits: int = 64) -> int:
        if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
            raise self.error(f"{shown(self.text())} is too large")
        return number

    def _entries(self, known: Collection[str]) -> dict[str, "Value"]:
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error(f"must be a mapping, with keys among {', '.join(known)}")
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for key_node, node in self.node.value:
            key = Value(key_node, self.source, self.field)
            if key_node.tag == _TAG + "merge":
                value = Value(node, self.source, self.field)
                for base in value.items() if isinstance(node, yaml.SequenceNode) else [value]:
                    merged = base._entries(known) | merged
                continue
            name = key.text()
            if name not in known:
                raise key.error(f"unknown field {shown(name)}; {_suggestion(name.lower(), known)}")
            if name in own:
                raise key.error(f"{name} is given twice")
            own[name] = Value(node, self.source, f"{self.field}.{name}".lstrip("."))
        return merged | own


def _suggestion(text: str, known: Iterable[str]) -> str:
    if close := difflib.get_close_matches(text[:100], known, n=1):
        return f"did you mean {close[0]}?"
    return f"use one of {', '.join(known)}"


class _Dumper(yaml.SafeDumper):
    def choose_scalar_style(self) -> str:
        style: str = super().choose_scalar_style()
        return '"' if style == "'" else style


def dump_yaml(document: dict[str, Any]) -> str:
    """YAML in the style of Go's gazctl: keys in the given order, double quotes, no folding."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
