"""Runs a smoke test on the oldest libraries that pyproject.toml allows: `make oldest`."""

import argparse
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

_EXTRAS = ("azure", "gcs", "postgres")
_TEST_TOOLS = (
    "gcp-storage-emulator",
    "hypothesis",
    "pytest",
    "pytest-asyncio",
    "pytest-timeout",
    "trustme",
)
# Between them, these use every library.
_TESTS = (
    "tests/platforms/test_systems.py",
    "tests/allocator/test_solver.py",
    "tests/api/test_client.py",
    "tests/api/test_security.py",
    "tests/cli/gazctl/test_output.py",
    "tests/etcd/test_auth.py",
    "tests/fragment/test_codecs.py",
    "tests/fragment/test_contract.py",
    "tests/fragment/test_services.py",
    "tests/store/test_contract.py",
    "tests/spark/read/test_reader.py",
)


def oldest_requirements() -> dict[str, str]:
    """Each library's requirement, pinned to its lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for extra in _EXTRAS for each in project["optional-dependencies"][extra]]
    pins = {}
    for requirement in project["dependencies"] + extras:
        found = re.fullmatch(r"([\w-]+)(\[\w+\])?[>=]=([\d.]+)[^;]*(;.*)?", requirement)
        if not found:
            sys.exit(f"pyproject.toml: {requirement} has no lower bound")
        pins[found[1]] = "{}{}=={}{}".format(*found.groups(""))
    return pins


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv-oldest")
    parser.add_argument("--no-spark", action="store_true", help="leave out pyspark and its tests")
    parser.add_argument("pytest_arguments", nargs="*", help="after --, in place of the smoke test")
    options = parser.parse_args()
    pins, tests = oldest_requirements(), list(_TESTS)
    if options.no_spark:
        del pins["pyspark"]
        tests = [test for test in tests if "spark" not in test]
    python = options.venv.absolute() / "bin/python"
    if not python.exists():
        venv.create(options.venv, with_pip=True)
    install = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    for command in (
        [*install, "--no-compile", *pins.values(), *_TEST_TOOLS],
        [*install, "--no-deps", "--editable", "."],
        [str(python), "-m", "pytest", *(options.pytest_arguments or tests)],
    ):
        if status := subprocess.run(command, cwd=ROOT).returncode:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
