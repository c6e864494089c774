import asyncio
import itertools
import signal
import socket
import subprocess

import grpc
import pytest

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set, value_of
from tests.broker.calls import Calls
from tests.support.dev import DevProcess
from tests.support.waiting import DEADLINE, eventually

JOURNALS = ["rolls/often", "rolls/seldom"]


async def write_until_killed(calls, journal, serials, acknowledged):
    while True:
        serial = next(serials)
        line = b"%d %s\n" % (serial, b"x" * 300)
        try:
            response = await calls.append(
                journal, line[:9], line[9:], union_registers=label_set({"last": str(serial)})
            )
        except grpc.RpcError:
            return
        assert response.status == pb.OK
        acknowledged.append((journal, response.commit.begin, line))


async def test_sigkill_under_appends_loses_nothing_and_needs_no_repair(tmp_path):
    serials, acknowledged = itertools.count(), []
    with DevProcess(tmp_path) as dev:
        async with Calls(dev.broker) as calls:
            await calls.create(JOURNALS[0], length=1024)
            await calls.create(JOURNALS[1])
        for _ in range(3):
            async with Calls(dev.broker) as calls, asyncio.TaskGroup() as writers:
                for journal in JOURNALS * 4:
                    writers.create_task(write_until_killed(calls, journal, serials, acknowledged))
                enough = len(acknowledged) + 100
                await eventually(lambda enough=enough: len(acknowledged) > enough, "appends")
                dev.kill()
            dev.start()

            async with Calls(dev.broker) as calls:
                for journal in JOURNALS:
                    barrier, content = await calls.append(journal), await calls.content(journal)
                    lines = content.splitlines(keepends=True)
                    assert (barrier.status, barrier.commit.end) == (pb.OK, len(content))
                    assert all(line.endswith(b" %s\n" % (b"x" * 300)) for line in lines)
                    assert int(value_of(barrier.registers, "last")) == int(lines[-1].split()[0])
                    for _, begin, line in (each for each in acknowledged if each[0] == journal):
                        assert content[begin : begin + len(line)] == line
        assert "Traceback" not in dev.output()


async def test_ctrl_c_persists_spools_despite_a_stuck_reader(tmp_path):
    with DevProcess(tmp_path) as dev:
        async with Calls(dev.broker) as calls:
            await calls.create("a/bc")
            end = (await calls.append("a/bc", *[bytes(1 << 20)] * 30)).commit.end
            stuck = calls.stub.Read(pb.ReadRequest(journal="a/bc", block=True))
            await stuck.read()
            assert await asyncio.to_thread(dev.stop, signal.SIGINT) == 0
        assert dev.broker in dev.output() and dev.etcd in dev.output()
        assert "Traceback" not in dev.output()
    assert list(tmp_path.glob(f"fragments/a/bc/*-{end:016x}-*.gz"))


def refusal_of(dev):
    result = subprocess.run(dev.command, capture_output=True, text=True, timeout=DEADLINE)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("server", ["broker", "etcd"])
def test_a_port_in_use_gets_one_line(tmp_path, server):
    dev = DevProcess(tmp_path)
    port = getattr(dev, server).rpartition(":")[2]
    with socket.create_server(("127.0.0.1", int(port))):
        assert port in refusal_of(dev)


def test_an_application_that_cannot_be_imported_stops_it_before_anything_starts(tmp_path):
    assert "no_such_module" in refusal_of(DevProcess(tmp_path / "dev", "no_such_module:App"))
    assert not (tmp_path / "dev").exists()
