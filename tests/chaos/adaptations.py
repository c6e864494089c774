"""All that differs between a member under test and the command as users run it."""

import functools
import mmap
import os
import signal
import struct
import sys
import time
import types

from tests.chaos import stacks

CLOCK_OFFSET = struct.Struct("d")
CRASH_AFTER_COMMIT = signal.SIGUSR1
_HINT_SECONDS = 1.0  # Pruning trails the hints, which no flag hurries.
_COMMIT_AWAITED_SECONDS = 3
_SYNC_SECONDS = 0.005


def adapt(advertised_port=None, clock_file=None, bug=None, may_lose_power=False, skips_syncs=False):
    import gazette.consumer.config as config
    import gazette.rpc.server as server

    config.ConsumerConfig = functools.partial(config.ConsumerConfig, hint_interval=_HINT_SECONDS)
    if advertised_port:
        endpoint_of = server.endpoint_of
        server.endpoint_of = lambda host, _, scheme: endpoint_of(host, advertised_port, scheme)
    if clock_file:
        _follow_clock_file(clock_file)
    if may_lose_power:
        from tests.support import platters

        platters.install(_SYNC_SECONDS)
        if skips_syncs:
            platters.plant_missing_sync()
    decode_in_pieces()
    _crash_on_signal()
    stacks.print_on_signal()
    if bug:
        from tests.chaos.bugs import BUGS

        BUGS[bug].plant()


def decode_in_pieces():
    """Our small fragments are then decoded as large ones are: not all at once."""
    from gazette.fragment import codecs

    def decompress(codec, source, whole=codecs.decompress):
        for chunk in whole(codec, source):
            size = len(chunk) // 3 + 1
            yield from (chunk[start : start + size] for start in range(0, len(chunk), size))

    codecs.decompress = decompress


def _follow_clock_file(path):
    """From now on, Python's wall clock is off by the seconds that the file holds."""
    with open(path, "rb") as file:
        shared = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    true_nanos, true_time = time.time_ns, types.SimpleNamespace(**vars(time))
    # gRPC compares Python's deadlines with its native clock, which stays true. So do the logs.
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("grpc", "logging") and vars(module).get("time") is time:
            module.time = true_time
    time.time_ns = lambda: true_nanos() + int(CLOCK_OFFSET.unpack(shared)[0] * 1e9)
    time.time = lambda: time.time_ns() / 1e9


def _crash_on_signal():
    """Once told, die between a commit and its ACKs: too brief a moment to hit from outside."""
    from gazette.consumer.txn.committer import Committer

    commit = Committer.commit

    async def commit_and_die(self, *arguments):
        begun = await commit(self, *arguments)
        if begun.acks:
            begun.durable.add_done_callback(lambda _: os.kill(os.getpid(), signal.SIGKILL))
        return begun

    def arm(*_):
        Committer.commit = commit_and_die
        signal.alarm(_COMMIT_AWAITED_SECONDS)  # Ends a process that commits nothing.

    signal.signal(CRASH_AFTER_COMMIT, arm)
