"""As much of Windows and macOS as can be tested on Linux."""

import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.platforms.pretend import NOT_ON_MACOS
from tests.support.dev import DevProcess
from tests.support.waiting import DEADLINE

ROOT = Path(__file__).resolve().parents[2]

IMPORT_ALL = """
import importlib, pathlib
for path in sorted(pathlib.Path("gazette").rglob("*.py")):
    if path.parts[1] != "spark" and path.stem != "__main__":
        importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
"""
CLIENT = """
import sys, gazette
from gazette.journal.client import JournalClient
from gazette.rpc.loops import run
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore, SQLStore
from examples.word_count.app import Word, WordCount, words

[getattr(gazette, name) for name in gazette.__all__ if name != "serve"]
with gazette.Client(sys.argv[1], consumer=sys.argv[2]) as client:
    position = client.publish(words, [Word("be"), Word("be")])
    assert list(client.read(words)) == [Word("be"), Word("be")]
    assert client.query(WordCount.count, word="be", after=position) == 2

async def lines():
    yield b'{"word": "staged"}\\n'

async def stream():
    async with JournalClient(sys.argv[1]) as journals:
        await journals.append_stream("words/part-000", lines())

run(stream())
"""
GAZCTL = "from gazette.cli.gazctl import main; list(main.leaves()); main()"
GAZETTE = "from gazette.cli.gazette import main; main()"


def command(platform, code, *arguments):
    pretending = f"from tests.platforms.pretend import pretend; pretend({platform!r})\n"
    return [sys.executable, "-c", pretending + code, *arguments]


def run(platform, code, *arguments, status=0):
    words = command(platform, code, *arguments)
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    "platform, python, left_out",
    [
        ("linux", "3.11", set()),
        ("linux", "3.15", {"rocksdict"}),
        ("darwin", "3.11", {"inotify-simple"}),
        ("win32", "3.13", {"inotify-simple", "uvloop"}),
    ],
)
def test_no_system_is_asked_for_a_library_that_has_no_wheel_for_it(platform, python, left_out):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    system = {"sys_platform": platform, "python_version": python}
    marked = [each for each in map(Requirement, listed) if each.marker]
    assert {each.name for each in marked if not each.marker.evaluate(system)} == left_out


def test_every_module_imports_on_macos():
    run("darwin", IMPORT_ALL)


def test_only_code_that_asks_first_uses_what_macos_lacks():
    lacking = [
        f"{module.__name__}.{name}"
        for module, names in NOT_ON_MACOS.items()
        for name in names.split()
    ]
    sources = {path: path.read_text() for path in ROOT.glob("gazette/**/*.py")}
    assert [
        (path.name, found)
        for path, source in sources.items()
        if not re.search(r"sys\.platform|hasattr\((os|signal|socket),", source)
        for found in re.findall(rf"\b(?:{'|'.join(lacking)})\b", source)
    ] == []


def test_the_client_and_gazctl_work_on_windows(tmp_path):
    with DevProcess(tmp_path, "examples.word_count.app:WordCount") as dev:
        run("win32", CLIENT, dev.broker, dev.consumer)
        chosen = ["-l", "name=words/part-000", f"--broker.address={dev.broker}"]
        reading = command("win32", GAZCTL, "journals", "read", "--block", *chosen)
        with subprocess.Popen(reading, cwd=ROOT, stdout=subprocess.PIPE, text=True) as reader:
            try:
                assert any("staged" in line for line in reader.stdout)
            finally:
                reader.send_signal(signal.SIGINT)
            assert reader.wait(DEADLINE) == 0


def test_a_server_says_that_it_does_not_run_on_windows():
    assert "needs Linux or macOS" in run("win32", GAZETTE, "serve", status=1)


def test_a_python_without_rocksdb_says_so():
    code = "import sys; sys.modules['rocksdict'] = None; from gazette.store import RocksDBStore"
    assert "use SQLiteStore" in run("linux", code, status=1)
