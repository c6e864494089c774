"""Programs that were written for the first release run unchanged.

`make releases` runs the rest of that release's examples and manual, with `longer.py`.
"""

import ast
import os
import re
import subprocess
import sys
from collections import defaultdict

import pytest

import gazette
from gazette.testing import Harness
from tests.releases.history import ROOT, check_out
from tests.support.apps import Click, counter

SNAPSHOTS = "tests/docs/snapshots"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    paths = "docs", "examples", "pyproject.toml", "tests/examples/test_sessions.py", SNAPSHOTS
    return check_out(tmp_path_factory.mktemp("release"), *paths)


def pinned(root, title):
    return (root / SNAPSHOTS / f"{title}.txt").read_text().splitlines()


def test_its_recipes_and_an_example_pass_their_own_tests(release):
    files = ["tests/examples/test_sessions.py"]
    for page in "recipes", "testing":
        text = (release / f"docs/{page}.md").read_text()
        for code in re.findall(r"^```python\n(.*?)^```$", text, re.DOTALL | re.MULTILINE):
            files.append(f"test_{page}_{len(files)}.py")
            (release / files[-1]).write_text(code)
    command = [sys.executable, "-m", "pytest", "-q", *files]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=release, env=env, capture_output=True, text=True)
    assert len(files) > 5 and not done.returncode, done.stdout + done.stderr


def members(root):
    """Each name's parameters, if it has any, and the rest of its line."""
    found = (re.fullmatch(r"([\w.]+)(\(.*\))?(.*)", line) for line in pinned(root, "api"))
    return {each[1]: (each[2], each[3]) for each in found}


def parameters(text):
    """By name: the position, whether it may be given by name, and the default."""
    given = ast.parse(f"def f{text}: ...").body[0].args
    by_place = given.posonlyargs + given.args
    defaults = [None] * (len(by_place) - len(given.defaults)) + given.defaults + given.kw_defaults
    found = {
        each.arg: (
            by_place.index(each) if each in by_place else None,
            each not in given.posonlyargs,
            default and ast.unparse(default),
        )
        for each, default in zip(by_place + given.kwonlyargs, defaults, strict=True)
    }
    rest = {"*": given.vararg, "**": given.kwarg}
    return found | {stars: (None, False, stars) for stars, each in rest.items() if each}


def test_each_of_its_names_takes_the_same_arguments(release):
    now = members(ROOT)
    for name, (signature, rest) in members(release).items():
        assert name in now and now[name][1] == rest, name
        if signature:
            old, new = parameters(signature), parameters(now[name][0])
            for key, (place, is_named, default) in old.items():
                assert key in new, (name, key)
                assert place in (None, new[key][0]) and is_named <= new[key][1], (name, key)
                assert default in (None, new[key][2]), (name, key)
            assert all(new[key][2] for key in new.keys() - old.keys()), name


def commands(root):
    """Each command's arguments, in order, and its flags."""
    found = defaultdict(lambda: ([], set()))
    for line in pinned(root, "commands"):
        if not line.startswith(" "):
            arguments, flags = found[line]
        elif line.startswith("    -"):
            flags.add(line)
        else:
            arguments.append(line.removesuffix("..."))  # It may have come to take several.
    return found


def test_each_of_its_commands_routes_and_options_is_still_there(release):
    old, new = commands(release), commands(ROOT)
    del old["gazctl dead-letters"]  # A group, whose commands it did not pin.
    for command, (arguments, flags) in old.items():
        assert command in new
        assert (new[command][0], flags - new[command][1]) == (arguments, set()), command
    for title in "routes", "spark":
        assert set(pinned(release, title)) <= set(pinned(ROOT, title))


LATER_NAMES = "concurrency handler_timeout on_start on_stop owner_key on_split shards_per_partition"


@pytest.mark.filterwarnings("ignore:Gazette (ignores|does not call) Own")
@pytest.mark.parametrize("own", [3, "text", None, property(lambda self: 3), lambda self: 1 / 0])
def test_an_application_keeps_its_own_use_of_names_that_came_later(own):
    class Own(counter("own")):
        def finalize(self, txn):
            txn.store["seen"] = len([self.shards_per_partition])

    for name in LATER_NAMES.split():
        setattr(Own, name, own)
    with Harness(Own) as harness:
        harness.feed(Own.clicks, [Click("ann"), Click("bob")])
        assert harness.query(Own.everything) == [{"ann": 1, "bob": 1, "seen": 1}]


def test_application_has_gained_no_name_that_would_hide_a_mixins(release):
    prefix = "gazette.Application."
    released = {name.removeprefix(prefix) for name in members(release) if name.startswith(prefix)}
    assert {name for name in dir(gazette.Application) if name[0] != "_"} <= released
