"""Proxies on loopback, through which every server is reached, and the faults of their links.

A cut link holds bytes back, as TCP does, and delivers them late when it is mended. The caller of a
connection is found from its port, so a fault can single out any two parties.
"""

import asyncio
import contextlib
import functools
import os
import socket
import struct
from dataclasses import dataclass, field

from tests.support.ports import free_port

CLIENT = "client"
_LOST_REPLY_SECONDS = 0.15  # From the loss of a reply until its connection is reset.
_LATE_REQUEST_SECONDS = 1.0  # That a server has to act on one, before it sees its caller gone.
_MOST_HELD_BYTES = 1 << 20
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20


@dataclass(eq=False)
class Spoiler:
    """Holds what `senders` send to `receivers`; with `loses_replies`, loses their replies.

    With `hangs_up`, the callers are cut off, and their requests wait for `deliver_late()`.
    """

    senders: frozenset
    receivers: frozenset
    loses_replies: bool = False
    hangs_up: bool = False
    bytes_hit: int = 0
    kept: list = field(default_factory=list)

    @property
    def was_felt(self):
        return self.bytes_hit > 0

    def deliver_late(self):
        while self.kept:
            self.kept.pop().deliver_late()


class Network:
    def __init__(self):
        self.doors = {}
        self.spoilers = []
        self.connections = set()
        self.pids = dict  # Returns the name of each member's processes, by pid.

    async def add_door(self, name, target_port):
        door = self.doors[name] = Door(self, name, target_port)
        await door.open()
        return door

    def close(self):
        for door in self.doors.values():
            door.close()

    @contextlib.contextmanager
    def spoiling(self, *spoilers):
        self.spoilers += spoilers
        try:
            yield
        finally:
            self.spoilers = [each for each in self.spoilers if each not in spoilers]
            for connection in list(self.connections):
                connection.flush()

    def identify_callers(self):
        owners = {link: name for pid, name in self.pids().items() for link in _open_files(pid)}
        for connection in self.connections:
            if connection.caller is None:
                connection.caller = owners.get(_socket_of(*connection.ports), CLIENT)


def _socket_of(port, peer_port):
    """Asks the kernel for one socket, by sock_diag(7). Its whole table takes long to read."""
    address = socket.inet_aton("127.0.0.1").ljust(16, b"\0")
    request = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)  # In any state.
    request += struct.pack("!HH16s16sIq", port, peer_port, address, address, 0, -1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, 1) + request)
        reply = kernel.recv(4096)
    if struct.unpack_from("=H", reply, 4) != (_SOCK_DIAG_BY_FAMILY,):
        return None  # It is closed already.
    return f"socket:[{struct.unpack_from('=I', reply, 84)[0]}]"


def _open_files(pid):
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                yield os.readlink(f"/proc/{pid}/fd/{descriptor}")


class Door:
    """The address of one server. While it is closed, connections are refused."""

    def __init__(self, network, name, target_port):
        self.network, self.name, self.target_port = network, name, target_port
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._server = None

    async def open(self):
        if self._server is None:
            listener = socket.create_server(("127.0.0.1", self.port), backlog=512)
            self._server = await asyncio.get_running_loop().create_server(
                lambda: _Connection(self).inbound, sock=listener, start_serving=False
            )
            await self._server.start_serving()

    def close(self, *, gently=False):
        """Gently, it leaves its connections to end by themselves."""
        if self._server is not None:
            self._server.close()
            self._server = None
        for connection in list(self.network.connections):
            if connection.door is self and not gently:
                connection.reset()


class _Connection:
    def __init__(self, door):
        self.door, self.network = door, door.network
        self.inbound, self.outbound = _End(self), _End(self)
        self.caller = self.ports = self._dialling = None
        self._is_doomed = self._is_kept = self._is_over = False

    def on_connected(self, end):
        if self._is_over:
            return end.transport.abort()
        if end is self.inbound:
            peer = end.transport.get_extra_info("peername") or (None, 0)
            self.ports = peer[1], self.door.port
            self.network.connections.add(self)
            self._dialling = asyncio.create_task(self._dial())
        self.flush()

    async def _dial(self):
        loop = asyncio.get_running_loop()
        try:
            await loop.create_connection(lambda: self.outbound, "127.0.0.1", self.door.target_port)
        except OSError:
            self.outbound.connection_lost(None)

    def flush(self):
        self._pass(self.inbound, self.outbound)
        self._pass(self.outbound, self.inbound)

    def reset(self):
        self._is_over = True
        self.network.connections.discard(self)
        for end in (self.inbound, self.outbound):
            if end.transport:
                end.transport.abort()

    def deliver_late(self):
        if self.outbound.transport and not self.outbound.transport.is_closing():
            self.outbound.transport.write(self.inbound.take())
        asyncio.get_running_loop().call_later(_LATE_REQUEST_SECONDS, self.reset)

    def _pass(self, source, sink):
        if self._is_over or self._is_kept or not (source.held or source.has_ended):
            return
        is_reply = source is self.outbound
        if spoiler := self._spoiler(is_reply):
            spoiler.bytes_hit += len(source.held) - source.counted
            source.counted = len(source.held)
            if spoiler.loses_replies and not self._is_doomed:
                self._is_doomed = True
                asyncio.get_running_loop().call_later(_LOST_REPLY_SECONDS, self.reset)
            elif spoiler.hangs_up:
                self._is_kept = True
                spoiler.kept.append(self)
                asyncio.get_running_loop().call_later(_LOST_REPLY_SECONDS, source.transport.abort)
        elif sink.has_ended:
            source.take()
            if source.has_ended:
                self.reset()
        elif sink.transport and not (is_reply and self._is_doomed):
            if not sink.transport.is_closing():
                sink.transport.write(source.take())
            if source.has_ended:
                sink.transport.close()
        source.pace(len(source.held) < _MOST_HELD_BYTES and sink.has_room)

    def _spoiler(self, is_reply):
        for spoiler in self.network.spoilers:
            ours, theirs = spoiler.senders, spoiler.receivers
            if not is_reply:
                ours, theirs = theirs, ours
            is_spared = spoiler.hangs_up if is_reply else spoiler.loses_replies
            if self.door.name in ours and not is_spared:
                if self.caller is None:
                    self.network.identify_callers()
                if self.caller in theirs and self.caller != self.door.name:
                    return spoiler
        return None


class _End(asyncio.Protocol):
    def __init__(self, connection):
        self._connection = connection
        self.transport = None
        self.held, self.counted = bytearray(), 0
        self.has_ended, self.has_room, self._is_reading = False, True, True

    def take(self):
        data, self.held, self.counted = self.held, bytearray(), 0
        return data

    def pace(self, may_read):
        if may_read != self._is_reading and not self.has_ended:
            self._is_reading = may_read
            (self.transport.resume_reading if may_read else self.transport.pause_reading)()

    def connection_made(self, transport):
        self.transport = transport
        self._connection.on_connected(self)

    def data_received(self, data):
        self.held += data
        self._connection.flush()

    def connection_lost(self, error):
        self.has_ended = True
        self._connection.flush()

    def _note_room(self, has_room):
        self.has_room = has_room
        other = self._connection.inbound
        (self._connection.outbound if other is self else other).pace(has_room)

    pause_writing = functools.partialmethod(_note_room, False)
    resume_writing = functools.partialmethod(_note_room, True)
