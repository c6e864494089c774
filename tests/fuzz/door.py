"""The front door and links, over socket pairs.

An input is three bytes of piece sizes, then what a client sends.
"""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

from gazette.rpc.front_door import FrontDoor
from gazette.rpc.link import frames
from gazette.rpc.link.server import LinkServer
from tests.fuzz.target import Target, cut, scratch_folder

PREFACE = b"PRI * HTTP/2.0\r\n"
MAX_MESSAGE_BYTES = 20


class Sink(asyncio.Protocol):
    def __init__(self, name, result):
        self.name, self.result, self.received = name, result, b""

    def data_received(self, data):
        self.received += data

    def connection_lost(self, exc):
        self.result.set_result((self.name, self.received))


@asynccontextmanager
async def no_errors():
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    yield
    assert not errors


async def send(accept, pieces):
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    _, protocol = await loop.connect_accepted_socket(accept, theirs)
    with ours, suppress(ConnectionError):  # The server may hang up.
        ours.setblocking(False)
        for piece in pieces:
            await loop.sock_sendall(ours, piece)
            await asyncio.sleep(0)  # It is read before the next is sent.
        ours.shutdown(socket.SHUT_WR)
        await protocol.gone


@no_errors()
async def route(pieces, grpc_path, is_decided):
    """Which server got the connection, and what it read."""
    loop = asyncio.get_running_loop()
    result = loop.create_future()
    door = FrontDoor(grpc_path, lambda: Sink("http", result), lambda: Sink("link", result))
    async with await loop.create_unix_server(lambda: Sink("grpc", result), grpc_path):
        await send(door.accept, pieces)
        if is_decided:
            await asyncio.wait_for(result, 10)
    assert not door.visitors
    return result.result() if result.done() else None


def check_door(data):
    sizes, sent = data[:3], data[3:]
    if sent.startswith(frames.GREETING):
        expected = "link", sent.removeprefix(frames.GREETING)
    elif sent.startswith(PREFACE):
        expected = "grpc", sent
    else:
        expected = (
            None if PREFACE.startswith(sent) or frames.GREETING.startswith(sent) else ("http", sent)
        )
    with scratch_folder() as folder:
        assert asyncio.run(route(cut(sent, sizes), f"{folder}/grpc", bool(expected))) == expected
    return bool(expected)


@no_errors()
async def serve_link(pieces):
    async def echo(call):
        while (message := await call.read()) is not None:
            await call.write(message)

    server = LinkServer(MAX_MESSAGE_BYTES)
    server.handlers["E"] = echo
    await send(server.accept, pieces)
    await asyncio.wait_for(server.stop(0), 10)
    assert not server.links and not server.tasks


def check_link(data):
    sizes, sent = data[:3], data[3:]
    whole, decoder = frames.Decoder(MAX_MESSAGE_BYTES).feed(sent), frames.Decoder(MAX_MESSAGE_BYTES)
    assert [frame for piece in cut(sent, sizes) for frame in decoder.feed(piece)] == whole
    asyncio.run(serve_link(cut(sent, sizes)))
    return bool(whole)


def in_pieces(*sent):
    return lambda: [sizes + each for each in sent for sizes in (bytes(3), b"\xff" * 3)]


def frame(kind, payload=b"", call=1):
    return frames.HEAD.pack(kind, call, len(payload)) + payload


OPEN, MESSAGE = frame(frames.OPEN, b"E\ntoken"), frame(frames.MESSAGE, b"hello")
BARE = tuple(map(frame, (frames.END, frames.CANCEL, frames.PING, frames.LEAVING)))
TARGETS = [
    Target(
        "front-door",
        check_door,
        in_pieces(
            PREFACE + b"\r\nSM\r\n\r\n",
            frames.GREETING + OPEN,
            b"POST / HTTP/1.1\r\n\r\n",
            b"PRI *",
            b"\x16\x03\x01",
        ),
        (PREFACE,),
        max_length=200,
    ),
    Target(
        "links",
        check_link,
        in_pieces(
            OPEN + MESSAGE + frame(frames.CREDIT, frames.COUNT.pack(1)) + b"".join(BARE),
            OPEN + frame(frames.MESSAGE, bytes(MAX_MESSAGE_BYTES + 1)) + frame(frames.OPEN, call=2),
        ),
        (OPEN, MESSAGE, *BARE),
        max_length=300,
    ),
]
