"""The front door, over socket pairs: three bytes of piece sizes, then what a client sends."""

import asyncio
import socket

from gazette.rpc.front_door import FrontDoor
from tests.fuzz.target import Target, cut, scratch_folder

PREFACE = b"PRI * HTTP/2.0\r\n"


class Sink(asyncio.Protocol):
    def __init__(self, name, result):
        self.name, self.result, self.received = name, result, b""

    def data_received(self, data):
        self.received += data

    def connection_lost(self, exc):
        self.result.set_result((self.name, self.received))


async def route(pieces, grpc_path, is_decided):
    """Which server got the connection, and what it read."""
    loop = asyncio.get_running_loop()
    result, errors = loop.create_future(), []
    loop.set_exception_handler(lambda _, context: errors.append(context))
    door = FrontDoor(grpc_path, lambda: Sink("http", result))
    ours, theirs = socket.socketpair()
    async with await loop.create_unix_server(lambda: Sink("grpc", result), grpc_path):
        _, visitor = await loop.connect_accepted_socket(door.accept, theirs)
        with ours:
            ours.setblocking(False)
            for piece in pieces:
                await loop.sock_sendall(ours, piece)
                await asyncio.sleep(0)  # The door reads it, before the next is sent.
        await visitor.gone
        if is_decided:
            await asyncio.wait_for(result, 10)
    assert not errors and not door.visitors
    return result.result() if result.done() else None


def check(data):
    sizes, sent = data[:3], data[3:]
    is_decided = sent == PREFACE or not PREFACE.startswith(sent)
    with scratch_folder() as folder:
        routed = asyncio.run(route(cut(sent, sizes), str(folder / "grpc"), is_decided))
    server = "grpc" if sent.startswith(PREFACE) else "http"
    assert routed == ((server, sent) if is_decided else None)
    return is_decided


def seeds():
    for sent in (
        PREFACE + b"\r\nSM\r\n\r\n",
        b"POST / HTTP/1.1\r\n\r\n",
        b"PRI *",
        b"\x16\x03\x01",
    ):
        yield from (sizes + sent for sizes in (bytes(3), b"\xff" * 3))


TARGETS = [Target("front-door", check, seeds, (PREFACE,), max_length=200)]
