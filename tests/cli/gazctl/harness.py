"""Runs gazctl on this thread, against servers on another."""

import asyncio
import contextlib
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner

from gazette.cli.gazctl import main
from gazette.consumer.config import ConsumerConfig
from gazette.consumer.service import Consumer
from gazette.journal.client import JournalClient
from gazette.rpc.loops import LoopThread
from tests.support.etcd import running
from tests.support.waiting import eventually, wait_until


@dataclass
class Cluster:
    loop: LoopThread
    broker: str
    etcd: str
    file_root: Path

    def gazctl(self, **env):
        return Gazctl(BROKER_ADDRESS=self.broker, **env)

    def call(self, work):
        async def connected():
            async with JournalClient(self.broker, patience=60) as client:
                return await work(client)

        return self.loop.call(connected())

    def append(self, journal, content):
        return self.call(lambda client: client.append(journal, content)).commit.end

    def stored(self, journal, count):
        """Wait until the broker lists so many persisted fragments."""

        def listed():
            fragments = self.call(lambda client: client.fragments(journal))
            stored = [each.spec for each in fragments if each.spec.backing_store]
            return len(stored) >= count and stored

        return wait_until(listed, f"{count} stored fragments of {journal}")

    @contextlib.contextmanager
    def enter(self, context):
        """An asynchronous context, held open on the servers' thread."""
        stack = contextlib.AsyncExitStack()
        try:
            yield self.loop.call(stack.enter_async_context(context))
        finally:
            self.loop.call(stack.aclose())


class Gazctl:
    def __init__(self, **env):
        self.env = env

    def result(self, line, *more, stdin=None):
        arguments = [*shlex.split(line), *map(str, more)]
        return CliRunner().invoke(main, arguments, stdin, self.env, catch_exceptions=False)

    def __call__(self, line, *more, stdin=None, status=0):
        """What it printed: stdout, or with a status other than 0, stderr."""
        result = self.result(line, *more, stdin=stdin)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    def rows(self, line, *more):
        return [row.split() for row in self(line, *more).splitlines()[1:]]

    def create(self, directory, *names, **settings):
        """Apply journals, and wait until each has a primary."""
        self("journals apply", stdin=specs(directory, *names, **settings))
        listing = f"journals list -p -l prefix={directory}/"
        wait_until(lambda: "<none>" not in self(listing), "primaries")

    @contextlib.contextmanager
    def process(self, line, **streams):
        command = [sys.executable, "-m", "gazette.cli.gazctl", *shlex.split(line)]
        with subprocess.Popen(command, env=os.environ | self.env, **streams) as process:
            try:
                yield process
            finally:
                process.kill()


@contextlib.contextmanager
def consumers(cluster, application, count=1, **settings):
    """Run the application's consumers, node0 and so on. Yields a Gazctl that asks the first."""

    @contextlib.asynccontextmanager
    async def serving(name):
        identity = {"host": "127.0.0.1", "port": 0, "id": name, "zone": name, "lease": 120}
        config = ConsumerConfig(cluster.broker, cluster.etcd, **identity, **settings)
        consumer = Consumer(application, config)
        async with running(consumer.run(asyncio.Event())) as task:
            await eventually(lambda: consumer.ready.is_set() or task.done(), "a consumer", 240)
            if task.done():
                task.result()
            yield consumer.endpoint

    with contextlib.ExitStack() as stack:
        endpoints = [stack.enter_context(cluster.enter(serving(f"node{n}"))) for n in range(count)]
        yield cluster.gazctl(CONSUMER_ADDRESS=endpoints[0])


def settled(gazctl, *codes):
    """Wait until every shard has replicas in just these states."""

    def reached():
        shards = json.loads(gazctl("shards list -o json"))["shards"]
        return {tuple(sorted(s["code"] for s in shard["status"])) for shard in shards} == {codes}

    wait_until(reached, f"every shard to be {codes}")


def specs(directory, *names, content_type="application/x-ndjson", fragment="length: 1048576"):
    return f"""\
name: {directory}/
replication: 1
labels: [{{name: content-type, value: {content_type}}}, {{name: team, value: ads}}]
fragment: {{{fragment}, compression_codec: GZIP, stores: ["file:///"], refresh_interval: 1s}}
children:
""" + "".join(f"- name: {directory}/{name}\n" for name in names)


def editor(monkeypatch, *scripts):
    """Stand in for a person: each visit to the editor runs the next sed script, or none."""
    folder = Path.cwd()
    for visit, script in enumerate(scripts):
        (folder / f"{visit}.sed").write_text(script + "\n")
    (folder / "an editor").write_text(
        'n=$(ls | grep -c "^seen-"); cp "$1" seen-$n\n'
        'if [ -f $n.sed ]; then sed -f $n.sed seen-$n > "$1"; fi\n'
    )
    monkeypatch.setenv("GAZ_EDITOR", "sh 'an editor'")
    monkeypatch.setenv("EDITOR", "false")
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return lambda: [path.read_text() for path in sorted(folder.glob("seen-*"))]
