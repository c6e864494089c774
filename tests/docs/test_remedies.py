"""Every command and flag that an error or a warning names exists."""

import ast
import re
from pathlib import Path

import click
import pytest

import gazette
from gazette.cli import gazctl
from gazette.cli import gazette as gazette_command

PROGRAMS = {"gazctl": gazctl.main, "gazette": gazette_command.main}
ETCD_FLAGS = {"--max-txn-ops", "--max-request-bytes", "--auto-compaction-retention"}

_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*(?:\.[a-z][a-z-]*)*(?<!-)")
# A command is quoted, or follows a colon or a verb that tells the reader to run it.
_COMMAND = re.compile(r"(?:`|: |\b(?:use|run|see) )((?:gazctl|gazette) [a-z][^`;,\n]*)")


def texts():
    package = Path(gazette.__file__).parent
    for path in sorted(package.rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in (node for node in nodes if node not in docstrings):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield f"{path.relative_to(package)}:{node.lineno}", node.value


def flags_of(command):
    return {
        "--help",
        *(name for each in command.params for name in each.opts + each.secondary_opts),
    }


def subcommands(command):
    context, names = click.Context(command), getattr(command, "commands", ())
    return {name: command.resolve_command(context, [name])[1] for name in names}


def all_flags(command):
    return flags_of(command).union(*map(all_flags, subcommands(command).values()))


def flaws(text, known_flags):
    for line in _COMMAND.findall(text):
        program, *words = line.split()
        command = PROGRAMS[program]
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = subcommands(command).get(words.pop(0).rstrip("."))
        if command is None:
            yield line
        else:
            yield from (f"{line}: {f}" for f in _FLAG.findall(line) if f not in flags_of(command))
    if " " in text:  # Without one, it is an argument that we define or pass, and no advice.
        yield from set(_FLAG.findall(text)) - known_flags


@pytest.fixture(scope="module")
def known_flags():
    return ETCD_FLAGS.union(*map(all_flags, PROGRAMS.values()))


def test_every_remedy_exists(known_flags):
    found = list(texts())
    assert sum("`gazctl shards accept-loss`" in text for _, text in found) >= 3
    assert [(at, flaw) for at, text in found for flaw in flaws(text, known_flags)] == []


@pytest.mark.parametrize(
    "text",
    ["run `gazctl shards forget-log`", "use gazctl journals prune --failed", "pass --skip-holes"],
)
def test_a_remedy_that_does_not_exist_is_found(text, known_flags):
    assert list(flaws(text, known_flags))
