"""What is public is kept for good, and the manual has all of it."""

import inspect
import re

import pytest

import gazette
from tests.docs import surface
from tests.docs.pages import prose, read

REFERENCE = "docs/api.md"
PAGE_OF_COMMAND = {
    "gazette": "commands",
    "gazette serve": "brokers",
    "gazctl": "gazctl",
}


def snapshot(title):
    return (surface.SNAPSHOTS / f"{title}.txt").read_text().splitlines()


@pytest.mark.parametrize("title", surface.SURFACES)
def test_the_surface_is_as_pinned(title):
    assert list(surface.SURFACES[title]()) == snapshot(title), (
        "Users rely on every pinned line. If you only added to them, "
        "run python -m tests.docs.surface, and describe the addition in the manual."
    )


def test_every_public_error_is_one_step_from_the_base():
    errors = [v for _, _, v in surface.public_objects() if inspect.isclass(v)]
    errors = [kind for kind in errors if issubclass(kind, Exception)]
    assert {kind.__bases__[0] for kind in errors} == {Exception, gazette.GazetteError}
    assert [kind for kind in errors if Exception in kind.__bases__] == [gazette.GazetteError]


def words_in_code(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))


def test_the_reference_has_every_name_member_and_argument():
    entries = {}
    for names, text in re.findall(r"^\| (`.*?) \|(.*)", read(REFERENCE), re.MULTILINE):
        for name in re.findall(r"`(\w+)", names):
            entries[name] = words_in_code(names + text)
    missing = []
    for _, name, value in surface.public_objects():
        wanted, functions = {name}, [value]
        if inspect.isclass(value):
            own = surface.own_members(value)
            wanted.update(own)
            functions = [f for f in (getattr(value, m, None) for m in own) if inspect.isroutine(f)]
            functions += [value] if surface.is_built_by_users(value) else []
        for function in functions:
            wanted |= inspect.signature(function).parameters.keys() - {"self"}
        missing += [f"{name}: {word}" for word in sorted(wanted - entries.get(name, set()))]
    assert not missing


def test_the_manual_has_every_command_and_flag():
    of_security = set(re.findall(r"`([a-z-]+)`", prose("docs/security.md")))
    missing = []
    for words, command in surface.commands():
        program, _, name = words.partition(" ")
        page = prose(f"docs/{PAGE_OF_COMMAND.get(words) or PAGE_OF_COMMAND[program]}.md")
        code = " ".join(re.findall(r"`([^`]+)`", page))
        if name not in code:
            missing.append(words)
        known = {"--version", *re.findall(r"(?:--|…\.)[\w.-]+", code)}
        for flag in (flag for option in command.params for flag in option.opts):
            ending = flag.partition(".")[2]
            if flag[:2] == "--" and not (known & {flag, f"….{ending}"} or ending in of_security):
                missing.append(f"{words} {flag}")
    assert not missing


def test_the_manual_has_every_spark_option():
    pages = prose("docs/spark.md") + prose("docs/spark-writing.md")
    assert not {line.split()[1] for line in surface.spark_options()} - words_in_code(pages)


def test_the_manual_has_every_metric():
    listed = words_in_code(prose("docs/monitoring.md"))
    endings = tuple(word for word in listed if word.startswith("_"))
    names = [line.split()[0] for line in surface.metrics()]
    assert [name for name in names if name not in listed and not name.endswith(endings)] == []


def test_the_manual_has_every_route():
    listed = re.findall(
        r"`(?:[A-Z]+ )?(/[^`?]*)", prose("docs/commands.md") + prose("docs/brokers.md")
    )
    paths = {line.split()[2].replace("{", "<").replace("}", ">") for line in snapshot("routes")}
    assert not paths.difference(listed)
