"""Go Gazette's programs, from the folder that GO_GAZETTE_BIN names."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.brokers import BrokerProcess
from tests.support.consumers import http_get
from tests.support.waiting import DEADLINE, wait_until


def program(name):
    return str(Path(os.environ["GO_GAZETTE_BIN"]) / name)


def environment(home):
    """Nothing of the developer's own settings or cloud accounts."""
    passed = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    dummy = passed if passed.get("AWS_ACCESS_KEY_ID", "").startswith("dummy") else {}
    return {"HOME": str(home), "AWS_EC2_METADATA_DISABLED": "true"} | dummy


class OurBroker(BrokerProcess):
    """Say `secure` if the flags turn TLS on."""

    started = "(zone "  # What it prints once it serves.

    def __init__(self, *arguments, secure=False, **options):
        super().__init__(*arguments, **options)
        self.endpoint = f"http{'s' if secure else ''}://127.0.0.1:{self.port}"

    def start(self):
        earlier = self.output().count(self.started)
        self.launch()

        def serves():
            assert self.process.poll() is None, f"{self.id} exited:\n{self.output()}"
            return self.output().count(self.started) > earlier

        wait_until(serves, f"{self.id} to start")


class GoBroker(OurBroker):
    """It takes the same flags, and needs etcd 3.5 or later."""

    started = "starting broker"

    def __init__(self, etcd, file_root, *flags, **options):
        super().__init__(etcd, file_root, *flags, env=environment(file_root), **options)
        self.command[: self.command.index("serve")] = [program("gazette")]
        self.command.append("--log.level=info")


class GoConsumer(OurBroker):
    """The keyed count of bench/go_driver, which is run and killed as a broker is."""

    def __init__(self, etcd, broker, home, *flags, prefix):
        if not Path(driver := program("bench-driver")).exists():
            pytest.skip("GO_GAZETTE_BIN holds no bench-driver")
        super().__init__(etcd, home, env=environment(home) | {"TMPDIR": str(home)})
        self.id = f"consumer-{self.port}"
        self.command = [driver, "serve", "--consumer.host=127.0.0.1", f"--consumer.id={self.id}"]
        self.command += [f"--consumer.port={self.port}", f"--broker.address={broker}"]
        self.command += [f"--etcd.address={etcd}", f"--etcd.prefix={prefix}", *flags]

    def start(self):
        BrokerProcess.start(self)

    def counts(self):
        """None unless it is the primary."""
        status, body = http_get(f"{self.endpoint}/count/counts")
        return json.loads(body) if status == 200 else None


class Gazctl:
    def __init__(self, home, group, *flags):
        self._home, self._group, self._flags = home, group, flags

    def command(self, *arguments):
        return [program("gazctl"), self._group, *self._flags, *map(str, arguments)]

    def attempt(self, *arguments, input=b""):
        return subprocess.run(
            self.command(*arguments),
            input=input.encode() if isinstance(input, str) else input,
            capture_output=True,
            timeout=DEADLINE,
            cwd=self._home,
            env=environment(self._home),
        )

    def __call__(self, *arguments, input=b""):
        """The output of a run that must succeed."""
        result = self.attempt(*arguments, input=input)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout

    def listed(self, *arguments):
        return json.loads(self("list", "-o", "json", *arguments))[self._group]

    def fragments(self, journal):
        lines = self("fragments", "-l", f"name={journal}", "-o", "json").splitlines()
        return [json.loads(line)["spec"] for line in lines]
