"""Whether one schema can read what another writes, and the schema that takes in both."""

from enum import IntEnum
from typing import NamedTuple

from gazette.message.record.document import Schema
from gazette.message.record.schemas import CLOSED, LAX, LIMITS, any_of, choices, kind_of

# What else a reader of each kind takes: always, and sometimes.
_ALWAYS = {"number": {"integer"}, "decimal": {"integer", "number"}}
_SOMETIMES = {"integer": {"number"}}
_LAX_KINDS = {"string", "decimal", "integer", "number", "boolean"}


class Harm(IntEnum):
    SOME = 1  # Some values cannot be read.
    OTHER_KIND = 2  # No message can: each lacks a field, or has another tag.
    CLASH = 3  # No value of a field can.


class Problem(NamedTuple):
    harm: Harm
    text: str


def problem_reading(
    reader: Schema, writer: Schema, path: str = "", lax: bool = False
) -> Problem | None:
    """The worst that a reader with one schema meets in the messages of the other."""
    found: list[Problem | None] = []
    for written in choices(writer):
        each = [_of_choices(choice, written, path, lax) for choice in choices(reader)]
        problems = [problem for problem in each if problem]
        if len(problems) == len(each):
            # Its namesake says what is wrong; any other is only a different class.
            titles = [choice.get("title", "") for choice in choices(reader)]
            title = written.get("title")
            is_namesake = title in titles and min(problems).harm > Harm.SOME
            found.append(problems[titles.index(title)] if is_namesake else min(problems))
        elif kind_of(written) != "null":
            found.append(None)
    problems = [problem for problem in found if problem]
    if not problems:
        return None
    if len(problems) < len(found):
        return Problem(Harm.SOME, problems[0].text)
    return min(problems) if path else max(problems)


def _of_choices(reader: Schema, writer: Schema, path: str, lax: bool) -> Problem | None:
    reads, writes = kind_of(reader), kind_of(writer)
    if not reads or not writes:
        return None
    if reads == writes == "object":
        return _of_objects(reader, writer, path, lax or bool(reader.get(LAX)))
    if reads == writes == "array":
        return problem_reading(reader["items"], writer["items"], f"{path}[]", lax)
    if reads == writes or writes in _ALWAYS.get(reads, ()):
        return _of_values(reader, writer, path)
    if reads == writer["type"]:  # Text takes a date, or any other format.
        return _of_values(reader, writer, path)
    text = f"the field {path!r} is written as {_words(writer)}, but read as {_words(reader)}"
    may_fit = writes == reader["type"] or writes in _SOMETIMES.get(reads, ())
    may_fit = may_fit or (lax and writes in _LAX_KINDS and reads in _LAX_KINDS - {"string"})
    return Problem(Harm.SOME if may_fit else Harm.CLASH, text)


def _of_values(reader: Schema, writer: Schema, path: str) -> Problem | None:
    if "enum" in reader:
        strange = [value for value in writer.get("enum", ()) if value not in reader["enum"]]
        if strange or "enum" not in writer:
            harm = Harm.OTHER_KIND if strange == writer.get("enum") else Harm.SOME
            value = repr(strange[0]) if strange else "anything"
            return Problem(harm, f"the field {path!r} may be {value}, which is not a choice")
    for keyword in (*LIMITS.values(), "x-zone"):
        if keyword in reader and reader[keyword] != writer.get(keyword):
            return Problem(Harm.SOME, f"the field {path!r} is read with another {keyword}")
    return None


def _of_objects(reader: Schema, writer: Schema, path: str, lax: bool) -> Problem | None:
    if "properties" not in reader or "properties" not in writer:
        values = reader.get("additionalProperties")
        if values is not None and "additionalProperties" in writer:
            return problem_reading(values, writer["additionalProperties"], f"{path}[]", lax)
        text = f"the field {path!r} is a class in one type, and a dict in the other"
        return None if values == {} else Problem(Harm.SOME, text)
    strange = writer["properties"].keys() - reader["properties"].keys() if CLOSED in reader else ()
    problems = [Problem(Harm.SOME, f"the field {name!r} is forbidden") for name in strange]
    for name, field in reader["properties"].items():
        place = f"{path}.{name}" if path else name
        if name not in writer["properties"]:
            if name in reader["required"]:
                problems.append(Problem(Harm.OTHER_KIND, f"the field {place!r} is missing"))
        elif problem := problem_reading(field, writer["properties"][name], place, lax):
            if problem.harm == Harm.OTHER_KIND and len(field.get("enum", ())) == 1:
                return problem  # Tags tell classes apart, so their fields need not agree.
            problems.append(problem)
    return max(problems, default=None)


def _words(schema: Schema) -> str:
    return {"string": "text", "byte": "bytes"}.get(kind_of(schema), kind_of(schema))


def merged(old: Schema, new: Schema) -> Schema:
    """Takes the messages of both. A field that one lacks stays, so its name keeps its type."""
    olds, news = choices(old), choices(new)
    result = [_bare(choice) for choice in olds]
    for choice in map(_bare, news):
        alike = [at for at, each in enumerate(olds) if _is_same_kind(each, choice)]
        named = [at for at in alike if olds[at].get("title") == choice.get("title")]
        if named or alike:
            at = (named or alike)[0]
            result[at] = _merged_choices(result[at], choice)
        elif kind_of(choice):
            result.append(choice)
    latest = old | new
    return any_of(result) | ({"default": latest["default"]} if "default" in latest else {})


def _is_same_kind(old: Schema, new: Schema) -> bool:
    if "properties" in old and "properties" in new:
        return old["title"] == new["title"] or any(
            not (problem := problem_reading(*pair)) or problem.harm == Harm.SOME
            for pair in ((old, new), (new, old))
        )
    kinds = {kind_of(old), kind_of(new)}
    if kinds == {"integer", "number"}:
        return True
    return "" not in kinds and old["type"] == new["type"]


def _merged_choices(old: Schema, new: Schema) -> Schema:
    if old == new:
        return old
    if "properties" in old and "properties" in new:
        fields = old["properties"] | new["properties"]
        for name in old["properties"].keys() & new["properties"].keys():
            fields[name] = merged(old["properties"][name], new["properties"][name])
        required = [name for name in old["required"] if name in new["required"]]
        kept = {keyword: old[keyword] for keyword in old if keyword != CLOSED or CLOSED in new}
        return kept | {"properties": fields, "required": required}
    common = {keyword: value for keyword, value in old.items() if new.get(keyword) == value}
    for keyword in ("items", "additionalProperties"):
        if keyword in old or keyword in new:
            inner = merged(old[keyword], new[keyword]) if keyword in old.keys() & new else {}
            return common | {keyword: inner}
    if "enum" in old and "enum" in new:
        common["enum"] = list(dict.fromkeys([*old["enum"], *new["enum"]]))
    return {"type": "number"} | common


def _bare(schema: Schema) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword != "default"}
