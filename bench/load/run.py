"""`gazctl topics load` of a 1 GB file, against `Client.publish` of a list of the same messages.

A load is timed as a whole process, with its start and its pass to digest the file. The list is
built before the clock starts, and is published again and again until it has sent as many.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

import gazette
from bench import brokers, harness, report
from gazette.message.partitions import Partitions

_FILE_BYTES = 1_000_000_000
_DISTINCT = 200_000
_PUBLISH, _CSV, _LINES = "Client.publish", "Load of CSV", "Load of JSON lines"
# The process reports its own peak, as the figure that its parent gets would include the parent's.
_GAZCTL = """
import atexit
from gazette.cli.gazctl import main
atexit.register(lambda: print(open("/proc/self/status").read()))
main()
"""


class Visit(gazette.Message):
    user: str
    page: str
    agent: str
    millis: int
    price: float


topic = gazette.Topic("visits", Visit, partitions=4, key="user")


class Outcome(NamedTuple):
    rate: float
    megabytes: float


def main(repeats: int) -> None:
    agent = "Mozilla/5.0 (X11; Linux x86_64; rv:{0}.0) Gecko/20100101 Firefox/{0}.0"
    visits = [
        Visit(f"user-{n % 50_000:06}", f"/item/{n % 9973}", agent.format(n % 99), n, n % 9999 / 100)
        for n in range(harness.scaled(_DISTINCT))
    ]
    rows = "".join(",".join(map(str, msgspec.structs.astuple(v))) + "\n" for v in visits).encode()
    lines = msgspec.json.Encoder().encode_lines(visits)
    size = harness.scaled(_FILE_BYTES)
    header = ",".join(Visit.__struct_fields__).encode() + b"\n"
    systems = {
        _PUBLISH: lambda: _publish(visits, -(-size // len(rows))),
        _CSV: lambda: _load(header, rows, -(-size // len(rows)), visits),
        _LINES: lambda: _load(b"", lines, -(-size // len(lines)), visits),
    }
    runs = report.in_turn(repeats, systems)
    report.record(
        "Loading a file",
        "messages/s",
        runs,
        *(report.at_least(0.5, system=each, of=_PUBLISH) for each in (_CSV, _LINES)),
        pick=lambda outcome: float(outcome.rate),
        note=f"{size / 1e6:,.0f} MB, into 4 partitions by key, at replication 1",
    )
    report.record(
        "Loading a file, peak memory",
        "MB",
        {name: runs[name] for name in (_CSV, _LINES)},
        *(report.at_most(400, system=each) for each in (_CSV, _LINES)),
        pick=lambda outcome: float(outcome.megabytes),
    )


def _publish(visits: list[Visit], copies: int) -> Outcome:
    def send(client: gazette.Client, address: str) -> float:
        for _ in range(copies):
            client.publish(topic, visits)
        return 0

    return _measure(send, visits, copies)


def _load(header: bytes, block: bytes, copies: int, visits: list[Visit]) -> Outcome:
    def send(client: gazette.Client, address: str) -> float:
        command = [sys.executable, "-c", _GAZCTL, "topics", "load", str(path)]
        command += [f"--topic={topic.name}", f"--broker.address={address}"]
        status = subprocess.check_output(command, cwd=harness.ROOT, text=True)
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as directory:
        with (path := Path(directory, "visits")).open("wb") as file:
            file.writelines([header, *[block] * copies])
        return _measure(send, visits, copies)


def _measure(
    send: Callable[[gazette.Client, str], float], visits: list[Visit], copies: int
) -> Outcome:
    partitions = Partitions(topic, journals := topic.journal_names())
    with (
        brokers.site() as site,
        site.broker("--broker.default-store=file:///", "--broker.default-replication=1") as broker,
        gazette.Client(broker.address) as client,
    ):
        client.publish(topic, [])
        began = time.perf_counter()
        megabytes = send(client, broker.address)
        seconds = time.perf_counter() - began
        # To read all four partitions back would take longer than the load.
        first = gazette.Topic.from_selector(f"name={journals[0]}", Visit)
        expected = sum(v.millis for v in visits if partitions.journal_for(v) == journals[0])
        if sum(visit.millis for visit in client.read(first)) != copies * expected:
            raise harness.WrongResult("the messages read back are not those sent")
    return Outcome(copies * len(visits) / seconds, megabytes)
