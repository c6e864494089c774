"""Runs the commands of deploy/compose.yaml as local processes: `make cluster`.

Only host names, ports and paths are changed, to loopback and to a folder of our own.
"""

import contextlib
import graphlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml

ROOT = Path(__file__).resolve().parents[1]
LOOPBACK = "127.0.0.1"

_START_SECONDS = 180
_STOP_SECONDS = 120
_PROGRAMS = {"python": [sys.executable], "gazette": [sys.executable, "-m", "gazette.cli"]}
_PORT = re.compile(rf"({re.escape(LOOPBACK)}:|\.port(?:\.grpc)?=)([1-9]\d*)")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ClusterError(Exception):
    pass


class LocalCluster:
    """`port_for` gives the local port for each one in the file."""

    def __init__(self, directory: Path, port_for: Callable[[int], int] = int) -> None:
        compose = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())
        self.services: dict[str, Any] = compose["services"]
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._directory = directory
        self._port_for = port_for
        self._ports: dict[int, int] = {}
        self._stages: list[tuple[str, ...]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()

    def localize(self, text: str, name: str = "") -> str:
        hosts = "|".join(map(re.escape, [*self.services, "0.0.0.0"]))
        text = re.sub(rf"(://|\.host=|\.bind=)(?:{hosts})(?=:|$)", rf"\g<1>{LOOPBACK}", text)
        text = _PORT.sub(lambda found: f"{found[1]}{self._port(int(found[2]))}", text)
        return re.sub(r"(^|=)/data\b", lambda found: f"{found[1]}{self._directory / name}", text)

    def start(self) -> None:
        """Start each service once those that it depends on are up."""
        needs = {name: service.get("depends_on", ()) for name, service in self.services.items()}
        order = graphlib.TopologicalSorter(needs)
        order.prepare()
        self._check_ports()
        while stage := order.get_ready():
            self._stages.append(stage)
            for name in stage:
                service = self.services[name]
                folder = self.localize(service.get("working_dir", ""), name) or ROOT
                self.launch(name, service["command"], service.get("environment", {}), folder)
            for name in stage:
                self._await(name)
            order.done(*stage)

    def launch(
        self, name: str, command: Sequence[str], variables: Mapping[str, str], folder: Path | str
    ) -> None:
        home = self._directory / name
        home.mkdir(parents=True, exist_ok=True)
        program, *arguments = (self.localize(word, name) for word in command)
        # As in a container, none of the user's own settings or cloud accounts are seen.
        environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
        environment |= {key: self.localize(value, name) for key, value in variables.items()}
        with self.log_of(name).open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [*_PROGRAMS.get(program, [program]), *arguments],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches us alone, and we stop them in order.
            )

    def stop(self) -> None:
        """The last to start stop first: brokers need etcd and the store to the end."""
        while self._stages:
            stopping = [self.processes[n] for n in self._stages.pop() if n in self.processes]
            for process in stopping:
                process.terminate()
            for process in stopping:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_SECONDS)

    def wait_ready(self, name: str, url: str) -> None:
        def answers() -> bool:
            with contextlib.suppress(OSError), _DIRECT.open(url, timeout=5):
                return True
            return False

        self._wait(name, answers)

    def address_of(self, name: str) -> str:
        """Empty for a service that publishes no port."""
        published = self.services[name].get("ports")
        return f"http://{self.localize(published[0].rpartition(':')[0])}" if published else ""

    def log_of(self, name: str) -> Path:
        return self._directory / f"{name}.log"

    def _await(self, name: str) -> None:
        service = self.services[name]
        if "healthcheck" in service:
            (url,) = re.findall(r"http://[^']+", service["healthcheck"]["test"][-1])
            self.wait_ready(name, self.localize(url))
        elif service["command"][0] == "python":
            self._wait(name, lambda: self.processes[name].poll() == 0)

    def _wait(self, name: str, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_done():
            failed = next((n for n, process in self.processes.items() if process.poll()), "")
            if failed or time.monotonic() > deadline:
                tail = self.log_of(failed or name).read_text(errors="replace")[-2000:]
                raise ClusterError(f"{failed or name} did not start:\n{tail}")
            time.sleep(0.1)

    def _check_ports(self) -> None:
        """Or our servers could join a stranger's etcd, or fill a stranger's store."""
        words: Iterable[str] = (w for service in self.services.values() for w in service["command"])
        for port in {int(found[2]) for w in words for found in _PORT.finditer(self.localize(w))}:
            try:
                socket.create_server((LOOPBACK, port)).close()
            except OSError as error:
                raise ClusterError(f"port {port} is in use; stop what holds it") from error

    def _port(self, port: int) -> int:
        if port not in self._ports:
            self._ports[port] = self._port_for(port)
        return self._ports[port]


def main() -> None:
    directory = ROOT / ".gazette-cluster"
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with LocalCluster(directory) as cluster:
        try:
            print(f"Starting. Data and logs are in {directory}", flush=True)
            cluster.start()
            for name in filter(cluster.address_of, cluster.services):
                print(f"{name:14}{cluster.address_of(name):24}pid {cluster.processes[name].pid}")
            print("Ready. Ctrl-C stops the cluster.", flush=True)
            signal.pause()
        except KeyboardInterrupt:
            print("Stopping. Another Ctrl-C kills, and loses what is not yet stored.", flush=True)
        finally:
            cluster.stop()


if __name__ == "__main__":
    try:
        main()
    except (ClusterError, FileNotFoundError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
