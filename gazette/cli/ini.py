"""Defaults for flags from an INI file, under the sections and keys that Go Gazette uses."""

import codecs
import difflib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from gazette.errors import InvalidInput

Leaves = Iterable[tuple[tuple[str, ...], click.Command]]

_MAX_BYTES = 1 << 20
# Where Go's key is not the flag in CamelCase.
_KEYS = {
    "cache.size": "Size",
    "cache.ttl": "TTL",
    "from": "FromUnix",
    "label-columns": "Labels",
    "lease": "LeaseTTL",
    "offsets": "OffsetsPath",
    "offsets-out": "OffsetsOutPath",
    "specs": "SpecsPath",
    "to": "ToUnix",
    "url-ttl": "SigTTL",
}
_ACRONYMS = {"ca", "grpc", "id", "rf"}


class Setting(NamedTuple):
    """One flag of one command. A flag with a variable is shared by the command's siblings."""

    command: tuple[str, ...]
    option: click.Option
    flag: str
    section: str
    key: str

    def places(self) -> list[tuple[str, str]]:
        """The sections and keys that set it, with those that win first."""
        sections = [self.section]
        if self.option.envvar and len(self.command) > 1:
            short = self.section.partition(".")[2]
            if self.command[0] != "shards":  # A file in Go's form names no other group's broker.
                sections.append(".".join(filter(None, ["journals", short])))
            sections.append(short)
        keys = [self.key, self.flag, self.flag.split(".", 1)[-1]]
        return [(_plain(section), _plain(key)) for section in sections for key in keys]


class _Entry(NamedTuple):
    line: int
    key: str
    value: str


def find_file(name: str) -> Path | None:
    paths = [name, os.path.expanduser(f"~/.config/gazette/{name}")]
    return next(map(Path, filter(os.path.exists, paths)), None)


def settings_of(leaves: Leaves) -> Iterator[Setting]:
    for words, command in leaves:
        for option in command.params:
            if not isinstance(option, click.Option) or not option.expose_value:
                continue
            flag = max(option.opts, key=len).removeprefix("--")
            group, name = flag.split(".", 1) if "." in flag else ("", flag)
            title = "Logging" if group == "log" else group.title()
            section = ".".join(filter(None, [*words[:-1], title]) if option.envvar else words)
            camel = "".join(w.upper() if w in _ACRONYMS else w.title() for w in name.split("-"))
            yield Setting(words, option, flag, section, _KEYS.get(name, camel))


def read_defaults(path: Path, leaves: Leaves) -> dict[str, Any]:
    """The file's values as click's `default_map`. Keys that set nothing get a warning."""
    entries = _parse(path)
    defaults: dict[str, Any] = {}
    known: dict[tuple[str, str], str] = {}
    for setting in settings_of(leaves):
        known |= dict.fromkeys(setting.places(), setting.key)
        given = next(filter(None, map(entries.get, setting.places())), [])
        if values := [entry.value for entry in given if entry.value]:
            level = defaults
            for word in setting.command:
                level = level.setdefault(word, {})
            level[str(setting.option.name)] = values if setting.option.multiple else values[-1]
    for (section, key), (entry, *_) in entries.items():
        if (section, key) not in known:
            keys = {name for place, name in known.items() if place[0] == section}
            close = difflib.get_close_matches(entry.key[:100], keys, n=1)
            advice = f"did you mean {close[0]}?" if close else "print-config lists the keys"
            click.echo(f"Warning: {path}:{entry.line}: {entry.key} is ignored; {advice}", err=True)
    return defaults


def format_value(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    plain = text.isprintable() and text == text.strip() and not text.startswith('"')
    return text if plain else json.dumps(text, ensure_ascii=False)


def _parse(path: Path) -> dict[tuple[str, str], list[_Entry]]:
    """Not configparser, which cannot hold the repeated key that stands for a repeated flag."""
    entries: dict[tuple[str, str], list[_Entry]] = {}
    section = ""
    for number, line in enumerate(map(str.strip, _read(path).split("\n")), start=1):
        if not line or line.startswith((";", "#")):
            continue
        if line.startswith("[") and line.endswith("]"):
            section = _plain(line)
            continue
        key, equals, value = map(str.strip, line.partition("="))
        if not key or not equals:
            raise InvalidInput(f"{path}:{number}: expected [Section] or Key = value")
        try:
            value = json.loads(value) if value.startswith('"') else value
        except ValueError:
            raise InvalidInput(f"{path}:{number}: {key}: the quotes do not match") from None
        entries.setdefault((section, _plain(key)), []).append(_Entry(number, key, value))
    return entries


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InvalidInput(f"{path}: is over {_MAX_BYTES >> 20} MiB")
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path}: not UTF-8 text; save the file as UTF-8") from None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
