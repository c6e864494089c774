"""The Makefile and its scripts, in a copy where programs are stood in for by shell scripts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(PROJECT / "scripts", tmp_path / "scripts")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(PROJECT / name, tmp_path)
    return tmp_path


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def run(copy, *command, **variables):
    environment = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)


def make(copy, *arguments, **variables):
    """Returns each argument that the environment's Python was given."""
    program(copy / ".venv/bin/python", 'printf "%s\\n" "$@"')
    (copy / ".venv/bin/pip").touch()
    result = run(copy, "make", *arguments, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def with_java(copy):
    command = ["scripts/with_tools.py", "java", "--", "/bin/sh", "-c", "command -v java"]
    return run(copy, sys.executable, *command, PATH=str(copy / "bin"))


def test_the_users_text_reaches_the_demo_as_typed(copy):
    text = """it's "a" $HOME $(error no) `b` *; #c\\"""

    given = make(copy, "demo", f"TEXT={text}", f"PREFIX={text}", "NGRAM=2")

    assert given[-3:] == [f"--text={text}", "--ngram=2", f"--prefix={text}"]


def test_an_install_prefix_in_the_environment_is_not_a_query(copy):
    assert make(copy, "demo", PREFIX="/usr/local")[-1] == "examples.word_count.demo"


def test_the_install_is_redone_only_when_its_inputs_change(copy):
    assert "install" in make(copy, "demo")
    assert "install" not in make(copy, "demo")

    os.utime(copy / ".venv/installed", (1, 1))

    assert "install" in make(copy, "demo")


def test_an_old_python_gets_one_message(copy):
    program(copy / "old", '[ "$1" = --version ] && echo Python 3.9.2')

    result = run(copy, "make", "demo", "PYTHON=./old")

    assert result.stderr.startswith("Python 3.11 or later is needed, but ./old is Python 3.9.2.")
    assert result.returncode != 0
    assert not (copy / ".venv").exists()


def test_an_old_java_is_passed_over_for_the_installed_one(copy):
    program(copy / "bin/java", """echo 'java version "1.8.0_392"' >&2""")
    program(copy / ".tools/java/bin/java", """echo 'openjdk version "17.0.1" 2021' >&2""")

    assert with_java(copy).stdout.splitlines()[0] == str(copy / ".tools/java/bin/java")


def test_without_java_or_an_installer_one_message_says_what_to_install(copy):
    result = with_java(copy)

    assert result.returncode == 1
    assert result.stderr.startswith("Java 17 or later is needed")
    assert result.stderr.count("\n") == 1


def test_the_command_runs_without_an_optional_tool_and_says_what_is_lost(copy):
    command = ["scripts/with_tools.py", "weed", "azurite-blob", "--", "/bin/echo", "ran"]

    result = run(copy, sys.executable, *command, PATH=str(copy / "bin"))

    assert result.stdout.splitlines() == [
        "SeaweedFS could not be installed, so S3 is tested against moto's server.",
        "Azurite could not be installed, so the tests of Azure are skipped.",
        "ran",
    ]
