import asyncio
import contextlib

import grpc
import pytest

from gazette.rpc.link import frames
from gazette.rpc.link import server as link_server
from gazette.rpc.link.client import Dialler
from gazette.rpc.link.connection import LinkError
from gazette.rpc.security import Security
from gazette.rpc.server import Server
from tests.support.tls import Certificates
from tests.support.waiting import DEADLINE, eventually

MIB = bytes(range(256)) * 4096
PATIENCE = 10 * DEADLINE


class Service:
    def __init__(self, security):
        self.server = Server("127.0.0.1", 0, security=security, max_message_size=len(MIB))
        self.server.links.handlers |= {"Echo": self.echo, "Hold": self.hold, "Fail": self.fail}
        self.released = asyncio.Event()
        self.holding = 0

    async def echo(self, context):
        while (message := await context.read()) is not None:
            await context.write(message)

    async def hold(self, context):
        self.holding += 1
        try:
            await self.released.wait()
        finally:
            self.holding -= 1
        await self.echo(context)

    async def fail(self, context):
        await context.write(b"so far")
        await context.abort(grpc.StatusCode.NOT_FOUND, "no café here")


@contextlib.asynccontextmanager
async def serving(security=Security()):
    service = Service(security)
    await service.server.start()
    try:
        yield service
    finally:
        await service.server.stop(0)


@contextlib.asynccontextmanager
async def dialling(endpoint, security=Security()):
    dialler = Dialler(endpoint, security, PATIENCE)
    try:
        yield dialler
    finally:
        await dialler.close()


@pytest.fixture
async def service():
    async with serving() as service:
        yield service


@pytest.fixture
async def link(service):
    async with dialling(service.server.endpoint) as dialler:
        yield await dialler.link()


async def echoed(link, message=b"hello"):
    call = link.call("Echo", ())
    await call.write(message)
    await call.done_writing()
    answer = await call.read()
    assert await call.read() is None
    return answer


async def failure_of(call):
    with pytest.raises(LinkError) as failure:
        await call.read()
    return failure.value.code().name, failure.value.details()


async def test_a_call_that_is_not_read_stops_its_writer_and_no_other_call(service, link):
    call, written = link.call("Hold", ()), []

    async def write():
        for _ in range(12):
            written.append(await call.write(MIB))
        await call.done_writing()

    writing = asyncio.create_task(write())
    assert [await echoed(link, each) for each in (b"", MIB, b"x")] == [b"", MIB, b"x"]
    assert len(written) == frames.WINDOW // len(MIB)
    service.released.set()
    assert [await call.read() for _ in range(13)] == [MIB] * 12 + [None]
    await writing


async def test_a_failure_follows_the_messages_before_it_and_spares_the_link(link):
    call = link.call("Fail", ())
    assert await echoed(link) == b"hello"
    assert await call.read() == b"so far"
    assert await failure_of(call) == ("NOT_FOUND", "no café here")
    assert (await failure_of(link.call("Absent", ())))[0] == "UNIMPLEMENTED"
    await (call := link.call("Echo", ())).write(MIB + b"!")
    assert (await failure_of(call))[0] == "RESOURCE_EXHAUSTED"
    assert await echoed(link) == b"hello"


async def test_calls_beyond_the_limit_are_refused(link, monkeypatch):
    monkeypatch.setattr(link_server, "MAX_CALLS", 2)
    calls = [link.call("Hold", ()) for _ in range(3)]
    assert await failure_of(calls[2]) == ("UNAVAILABLE", "over 2 calls at once")


async def test_a_handler_ends_with_its_call_or_its_connection(service, link):
    link.call("Hold", ()).cancel()  # Before its task can start.
    first, second = link.call("Hold", ()), link.call("Hold", ())
    await eventually(lambda: service.holding == 2)
    first.cancel()
    assert (await failure_of(first))[0] == "CANCELLED"
    await eventually(lambda: service.holding == 1)
    link.transport.abort()
    assert (await failure_of(second))[0] == "UNAVAILABLE"
    await eventually(lambda: not (service.holding or service.server.links.tasks))


async def test_a_stopping_server_finishes_its_calls_and_takes_no_more(service):
    async with dialling(service.server.endpoint) as dialler:
        call = (link := await dialler.link()).call("Hold", ())
        await call.write(b"last words")
        await call.done_writing()
        await eventually(lambda: service.holding)
        stopping = asyncio.create_task(service.server.stop(DEADLINE))
        await eventually(lambda: not link.is_open)
        assert await dialler.link() is None
        service.released.set()
        assert await call.read() == b"last words"
        await stopping


@pytest.mark.parametrize(
    "misdeed",
    [
        [(frames.MESSAGE, 1, MIB)] * 3,
        [(frames.END, 1, b""), (frames.MESSAGE, 1, b"late")],
        [(frames.CREDIT, 1, frames.COUNT.pack(1))],
        [(frames.CREDIT, 1, b"?")],
        [(frames.OPEN, 1, b"Hold")],
        [(frames.OPEN, 2, MIB)],
        [(99, 1, b"")],
    ],
)
async def test_a_client_that_breaks_the_protocol_is_hung_up_on(service, link, misdeed):
    call = link.call("Hold", ())
    for frame in misdeed:
        link.send(*frame)
    assert (await failure_of(call))[0] == "UNAVAILABLE"
    await eventually(lambda: not (service.server.links.links or service.server.links.tasks))


async def test_a_client_that_asks_on_and_never_reads_is_hung_up_on(service, link, monkeypatch):
    monkeypatch.setattr(link_server, "MAX_UNSENT_BYTES", len(MIB))
    link.transport.pause_reading()
    for _ in range(32):
        link.call("Echo", ()).write_at_once(MIB)
    await eventually(lambda: all(each.is_full for each in service.server.links.links))
    link.send(frames.PING, 0)
    await eventually(lambda: not service.server.links.links)


async def test_silence_fails_the_calls_but_a_slow_handler_does_not(service, link, monkeypatch):
    pongs, send = [], (theirs := next(iter(service.server.links.links))).send
    monkeypatch.setattr(theirs, "send", lambda *frame: pongs.append(send(*frame)))
    link._patience = 0.2
    link._ticker.cancel()
    link._tick()
    call = link.call("Hold", ())
    await eventually(lambda: len(pongs) > 8)
    assert link.is_open
    theirs.transport.pause_reading()
    assert await failure_of(call) == ("UNAVAILABLE", "it does not answer")


async def test_a_server_without_links_is_asked_once():
    greetings = []

    async def decline(reader, writer):
        greetings.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(decline, "127.0.0.1", 0)
    async with (
        server,
        dialling(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as dialler,
    ):
        assert [await dialler.link(), await dialler.link()] == [None, None]
    assert greetings == [frames.GREETING]


async def test_a_link_needs_the_certificates_that_grpc_needs(tmp_path, caplog):
    ours = Certificates(tmp_path / "ours")
    misnamed = Certificates(tmp_path / "misnamed", names=["elsewhere.invalid"])

    async def connects(service, security, scheme="https"):
        async with dialling(f"{scheme}://127.0.0.1:{service.server.port}", security) as dialler:
            link = await dialler.link()
            return link is not None and await echoed(link, MIB) == MIB

    async with serving(ours.server()) as service:
        assert await connects(service, ours.client())
        assert not await connects(service, ours.client(mutual=False))
        for identity, ca in [(misnamed, ours.ca), (ours, misnamed.ca), (ours, None)]:
            wrong = Security(cert_file=identity.cert, cert_key_file=identity.key, ca_file=ca)
            assert not await connects(service, wrong)
        assert not await connects(service, ours.client(), "http")
    async with serving(misnamed.server()) as service:
        assert not await connects(service, misnamed.client())
    async with serving() as service:
        assert not await connects(service, ours.client())
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_writers_take_turns_on_a_full_connection(link):
    order = []

    async def write(name):
        call = link.call("Hold", ())
        for _ in range(3):
            await call.write(b"x")
            order.append(name)
            link.pause_writing()

    link.pause_writing()
    writers = asyncio.gather(*map(write, "abc"))
    while not writers.done():
        await asyncio.sleep(0)
        link.resume_writing()
    assert "".join(order) == "abc" * 3
