"""Faults of single appends, as a proxy between a writer and the brokers could cause them."""

import asyncio
import contextlib
import re
from collections import Counter, defaultdict

import grpc

from gazette.broker.replication.pipeline import Pipeline
from gazette.journal import appending
from gazette.journal.retries import Setback
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import open_channel
from tests.simulation.cluster import BROKERS, CONSUMERS, address
from tests.simulation.probes import around

_SHARE = 0.35  # Of a struck writer's appends.
_HELD_BEFORE_A_MOVE = 3  # So that they are likely to be of several transactions, ACKs included.
_SECONDS_BETWEEN_MOVES = 1.5
_ACK = re.compile(rb'{"uuid":"[^"]+"}\n')


class Appends:
    """Each public method begins a fault for one writer, and returns what ends it."""

    def __init__(self, cluster, history, move_from):
        self._world, self._random = cluster.world, cluster.world.random
        self._history, self._move_from = history, move_from
        self._proxy, self._processes = cluster.spawn("proxy"), cluster.processes
        self._active = Counter()  # By (fault, host).
        self._held = defaultdict(list)  # By journal, until it has moved.
        self._left = {}  # By journal, the broker that it is moving from.
        self._next_move = 0.0
        around(appending, "append_once")(self._pass_on)

        @around(Pipeline, "__init__")
        def _(init, pipeline, replica, *arguments):
            init(pipeline, replica, *arguments)
            here = self._world.current
            if self._left.get(replica.journal, here) is not here:
                history.reached["requests delayed across a move"] += 1
                self._release(replica.journal, here.name)

    def lose_replies(self, host):
        """The append lands, and its writer sends it again."""
        return self._begin("lose", host)

    def delay(self, host):
        """The writer gives the request up, and it arrives after the retry."""
        return self._begin("delay", host)

    def delay_across_move(self, host):
        """As delay(), and the journal gets another primary before it arrives."""
        # Either of an application's consumers may be its only primary.
        hosts = [each for each in CONSUMERS if CONSUMERS[each] is CONSUMERS.get(host)] or [host]
        ends = [self._begin("move", each) for each in hosts]
        return lambda: [*(end() for end in ends), *map(self._release, list(self._held))]

    def _begin(self, fault, host):
        self._active[fault, host] += 1
        return lambda: self._active.subtract([(fault, host)])

    def _strikes(self, fault):
        return self._active[fault, self._world.current.name] and self._random.random() < _SHARE

    async def _pass_on(self, append_once, peer, request, content, *arguments):
        journal = request.journal
        while journal in self._left and self._active["move", self._world.current.name]:
            await asyncio.sleep(0.3)  # So that the late copies may well be the first to arrive.
        # Logs get most of a consumer's appends, and would get most of the moves.
        may_hold = not journal.startswith("recovery/") or self._random.random() < 0.1
        is_brief = self._strikes("delay")
        if content and (is_brief or (may_hold and self._strikes("move"))):
            copy = [type(request).FromString(request.SerializeToString())]
            copy += [type(request)(content=content), type(request)()]
            if is_brief:
                self._world.after(self._random.uniform(0, 2), self._send, copy)
            else:
                self._held[journal].append(copy)
            raise Setback("the proxy closed the connection")
        response = await append_once(peer, request, content, *arguments)
        if self._strikes("lose"):
            self._history.reached["replies lost"] += 1
            await asyncio.sleep(self._random.uniform(0, 0.5))
            raise Setback("the proxy closed the connection")
        route, may_move = response.header.route, self._world.now >= self._next_move
        has_enough = len(self._held[journal]) >= _HELD_BEFORE_A_MOVE
        # The worst moment: an ACK is held, and a later transaction is open.
        is_worst = (
            self._active["move", self._world.current.name]
            and any(_ACK.search(copy[1].content) for copy in self._held[journal])
            and content
            and not _ACK.search(content)
        )
        if (
            may_move
            and not response.status
            and (is_worst or (has_enough and self._strikes("move")))
        ):
            self._next_move = self._world.now + _SECONDS_BETWEEN_MOVES
            primary = route.members[route.primary].suffix
            self._left[journal] = self._processes[primary]
            self._world.after(0, self._move_from, primary)
        return response

    def _release(self, journal, broker=None):
        self._left.pop(journal, None)
        for copy in self._held.pop(journal, ()):
            self._send(copy, broker)

    def _send(self, copy, broker=None):
        async def send():
            stub = JournalStub(open_channel(address(broker or self._random.choice(BROKERS))))
            with contextlib.suppress(grpc.RpcError):
                response = await stub.Append(iter(copy), timeout=5)
                self._history.reached["late copies that landed"] += not response.status

        self._proxy.start(send())
