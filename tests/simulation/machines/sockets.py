"""TCP connections over the simulated network, on which the product's links and tripwires run."""

import asyncio

from gazette.rpc.link.frames import GREETING
from tests.simulation.machines.network import Pipe


class Socket(asyncio.Transport):
    """One end of a connection. Its buffers have no bound, so it never pauses a writer."""

    def __init__(self, network, process, there):
        super().__init__({"peername": (there, 0)})
        self.process, self.peer, self.protocol = process, None, None
        self._network = network
        self._out = Pipe(network, process.name, there, "tcp", self.reset)
        self._is_closed = False
        network.connections[self] = None

    def attach(self, protocol):
        self.protocol = protocol
        protocol.connection_made(self)

    def write(self, data):
        cut = self._network.world.random.randrange(5 * len(data) + 1)  # Now and then, inside it.
        for segment in filter(None, [data[:cut], data[cut:]]):
            if not self._is_closed:
                self._out.send(self.peer.received, bytes(segment))

    def writelines(self, parts):
        for part in parts:
            self.write(part)

    def close(self):
        if not self._is_closed:
            self._is_closed = True
            self._out.send(self.peer.ended)
            self.process.call_soon(self.protocol.connection_lost, None)
            del self._network.connections[self]

    abort = close

    def is_closing(self):
        return self._is_closed

    def get_write_buffer_size(self):
        return 0

    def set_write_buffer_limits(self, high=None, low=None):
        pass

    def received(self, data):
        self.process.call_soon(lambda: self._is_closed or self.protocol.data_received(data))

    def ended(self):
        self.process.call_soon(self.close)

    def on_death_of(self, process):
        if process is self.process:
            self._out.lose_sender()
            self._out.send(self.peer.ended)

    def reset(self):
        self._network.broken += not self._is_closed
        self._out.hold()
        self.ended()


class _Door(asyncio.Protocol):
    """In place of the front door: takes the greeting, and hands the connection over."""

    def __init__(self, links):
        self._links, self._greeting = links, b""

    def connection_made(self, socket):
        self._socket = socket

    def data_received(self, data):
        self._greeting += data
        if self._greeting != GREETING:
            return
        if self._links is None:
            self._socket.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")  # As a Go broker would.
        elif self._links.is_stopping:
            self._socket.close()
        else:
            self._socket.attach(self._links.accept())


async def connect(network, protocol_factory, host):
    here = network.world.current
    await asyncio.sleep(network.latency([here.name, host]))
    while network.cuts[here.name, host] or network.cuts[host, here.name]:
        await asyncio.sleep(1)
    if (server := network.listener_at(host)) is None:
        raise ConnectionRefusedError
    near, far = Socket(network, here, host), Socket(network, server.process, here.name)
    near.peer, far.peer = far, near
    far.attach(_Door(server.links if network.has_links else None))
    near.attach(protocol_factory())
    return near, near.protocol
