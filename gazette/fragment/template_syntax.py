"""Parses the part of Go's text/template that path templates use."""

import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from gazette.errors import InvalidInput

_MAX_DEPTH = 20
_STRING = r'"(?:[^"\\\n]|\\.)*+"|`[^`]*+`'
_ACTION = re.compile(rf"(?s)\{{\{{(-\s)?(/\*.*?\*/|(?:{_STRING}|[^\"`])*?)(\s-)?\}}\}}")
_WORD = re.compile(rf"{_STRING}|[()|]|[^\s()|]+")


class Name(NamedTuple):
    """A function, or a chain of fields such as `.Spool.Begin`."""

    text: str


class Pipeline(NamedTuple):
    """Each command's result is the last argument of the next."""

    commands: "list[list[Term]]"


@dataclass
class Choice:
    """`if`, any `else if`, and an `else`, which has no condition."""

    branches: "list[tuple[Pipeline | None, list[Node]]]" = field(default_factory=list)


Term = str | int | Name | Pipeline
Node = str | Pipeline | Choice


def parse(text: str) -> list[Node]:
    top: list[Node] = []
    open_choices: list[Choice] = []
    trim_next = False
    while True:
        body = open_choices[-1].branches[-1][1] if open_choices else top
        literal = text.partition("{{")[0]
        text = text[len(literal) :]
        action = _ACTION.match(text)
        literal = literal.lstrip() if trim_next else literal
        body.append(literal.rstrip() if action and action[1] else literal)
        if not action:
            break
        text, trim_next = text[action.end() :], bool(action[3])
        if not action[2].startswith("/*"):
            _add_action(_WORD.findall(action[2]), body, open_choices)
    if text:
        raise InvalidInput(f"{text[:40]!r} is never closed")
    if open_choices:
        raise InvalidInput("an {{ if }} has no {{ end }}")
    return top


def _add_action(words: list[str], body: list[Node], open_choices: list[Choice]) -> None:
    may_branch = bool(open_choices) and open_choices[-1].branches[-1][0] is not None
    match words:
        case ["if", *condition]:
            if len(open_choices) == _MAX_DEPTH:
                raise InvalidInput(f"it nests more than {_MAX_DEPTH} deep")
            open_choices.append(Choice([(_pipeline(condition), [])]))
            body.append(open_choices[-1])
        case ["else", "if", *condition] if may_branch:
            open_choices[-1].branches.append((_pipeline(condition), []))
        case ["else"] if may_branch:
            open_choices[-1].branches.append((None, []))
        case ["end"] if open_choices:
            open_choices.pop()
        case ["else" | "end" as word, *_]:
            raise InvalidInput(f"an {word!r} is out of place")
        case _:
            body.append(_pipeline(words))


def _pipeline(words: list[str], depth: int = 0) -> Pipeline:
    """Consumes words, up to the bracket that closes this depth."""
    if depth > _MAX_DEPTH:
        raise InvalidInput(f"it nests more than {_MAX_DEPTH} deep")
    commands: list[list[Term]] = [[]]
    while (word := words.pop(0) if words else "") not in ("", ")"):
        if word == "|":
            commands.append([])
        else:
            commands[-1].append(_pipeline(words, depth + 1) if word == "(" else _term(word))
    if bool(word) != bool(depth):
        raise InvalidInput("its brackets do not match")
    if not all(commands):
        raise InvalidInput("an action lacks a value")
    return Pipeline(commands)


def _term(word: str) -> Term:
    if word[0] == "`":
        return word[1:-1]
    if word[0] == '"':
        try:
            return str(json.loads(word))
        except ValueError:
            raise InvalidInput(f"the string {word} is not supported") from None
    return int(word) if re.fullmatch("0|-?[1-9][0-9]{0,18}", word) else Name(word)
