import asyncio
import json
import logging
import os
import signal
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from gazette.cli.common import CommandGroup, flag, log_options, run_until_signal
from gazette.errors import InvalidInput

HEAVY = {"aiohttp", "asyncio", "google.protobuf", "grpc", "numpy", "rich", "yaml"}


def invoke(command, *args, env=None):
    group = CommandGroup(commands=[click.command("try")(command)])
    return CliRunner().invoke(group, ["try", *args], env=env)


def test_a_flag_beats_its_variable_which_beats_its_default():
    def show(etcd_some_name):
        click.echo(etcd_some_name, nl=False)

    option = flag("--etcd.some-name", default="default")
    variable = {"ETCD_SOME_NAME": "variable"}
    assert invoke(option(show)).output == "default"
    assert invoke(option(show), env=variable).output == "variable"
    assert invoke(option(show), "--etcd.some-name=flag", env=variable).output == "flag"


@pytest.mark.parametrize("grouped", [False, True])
def test_our_error_is_one_line_and_status_1(grouped):
    def fail():
        error = InvalidInput("port 80 is in use")
        raise ExceptionGroup("tasks", [ExceptionGroup("inner", [error])]) if grouped else error

    result = invoke(fail)
    assert (result.exit_code, result.stdout, result.stderr) == (1, "", "Error: port 80 is in use\n")


def test_a_bug_beside_our_error_is_not_hidden():
    def fail():
        raise ExceptionGroup("tasks", [InvalidInput("expected"), KeyError("bug")])

    assert isinstance(invoke(fail).exception, ExceptionGroup)


def test_logs_follow_their_level_and_format(monkeypatch):
    root = logging.getLogger()
    monkeypatch.setattr(root, "handlers", [])
    level = root.level

    def speak():
        logging.getLogger("shop").debug("hidden")
        logging.getLogger("shop").info('a "quoted"\nline')

    try:
        result = invoke(log_options(speak), "--log.level", "INFO", "--log.format", "json")
    finally:
        root.setLevel(level)
    entry = json.loads(result.stderr)
    assert (entry["level"], entry["logger"], entry["msg"]) == ("info", "shop", 'a "quoted"\nline')


def test_one_signal_asks_to_stop_and_a_second_cancels():
    steps = []

    async def main(stop):
        os.kill(os.getpid(), signal.SIGTERM)
        await stop.wait()
        steps.append("asked")
        os.kill(os.getpid(), signal.SIGINT)
        try:
            await asyncio.Event().wait()
        finally:
            steps.append("cancelled")

    with pytest.raises(SystemExit) as raised:
        run_until_signal(main)
    assert (steps, raised.value.code) == (["asked", "cancelled"], 130)


@pytest.mark.parametrize(
    ("module", "args", "expected"),
    [("gazette.cli", [], "dev"), ("gazette.cli.gazctl", ["journals", "list"], "--selector")],
)
def test_help_imports_nothing_heavy(module, args, expected):
    command = [sys.executable, "-X", "importtime", "-m", module, *args, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert expected in result.stdout
    assert "click" in imported
    assert not imported & HEAVY
