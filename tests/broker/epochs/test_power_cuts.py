"""Killing a process keeps the page cache. Here, whatever was not synced is dropped or torn."""

import asyncio
import contextlib
import os
import random
import threading
from pathlib import Path

import grpc
import pytest

from gazette.broker.spool import disk
from gazette.protocol import broker_pb2 as pb
from tests.broker.epochs.outage import JOURNAL, Outage
from tests.broker.load import stored
from tests.support.waiting import DEADLINE, eventually

SECTOR = 512


class Platters:
    """What each spool file held at its last sync, and which files their folders' syncs covered."""

    def __init__(self, monkeypatch, chance):
        self.is_on, self.forgets = True, False
        self._chance, self._lock = chance, threading.Lock()
        self._paths, self._synced, self._listed = {}, {}, set()
        open_file = disk.open_file

        def opening(path, create):
            self._paths[descriptor := open_file(path, create)] = path
            return descriptor

        monkeypatch.setattr(disk, "open_file", opening)
        monkeypatch.setattr(disk, "sync", self._sync)
        monkeypatch.setattr(disk, "sync_folder", self._sync_folder)

    def _sync(self, descriptor):
        with self._lock:
            if self.is_on and not self.forgets:
                self._synced[self._paths[descriptor]] = os.pread(descriptor, 1 << 20, 0)

    def _sync_folder(self, folder):
        with self._lock:
            if self.is_on:
                self._listed.update(Path(folder).iterdir())

    def settle(self, folder, kept):
        """Each sector that was not synced has reached the disk with the chance `kept`."""
        for path in folder.glob("*.spool"):
            new = path.read_bytes()
            old = self._synced.get(path, b"").ljust(len(new), b"\0")
            sectors = (
                (new if self._chance.random() < kept else old)[at : at + SECTOR]
                for at in range(0, len(new), SECTOR)
            )
            path.write_bytes(content := b"".join(sectors))
            self._synced[path] = content
            if path not in self._listed and self._chance.random() >= kept:
                path.unlink()


async def cut_under_load(outage, platters, kept):
    """Returns what was acknowledged, by offset."""
    acknowledged = {}

    async def write(calls):
        with contextlib.suppress(grpc.RpcError):
            while platters.is_on:
                response = await calls.append(JOURNAL, line := os.urandom(200))
                if response.status == pb.OK and platters.is_on:
                    acknowledged[response.commit.begin] = line

    await outage.answer(pb.OK)
    async with outage.calls() as calls:
        writers = asyncio.gather(*(write(calls) for _ in range(4)))
        await eventually(lambda: len(acknowledged) > 20, "some load")
        platters.is_on = False
        await outage.crash(names := list(outage.running))
        await writers
    for name in names:
        platters.settle(outage.folder(name), kept)
    platters.is_on = True
    return acknowledged


@pytest.mark.parametrize("seed", range(int(os.environ.get("POWER_CUT_SEEDS", "1"))))
async def test_power_cuts_lose_no_acknowledged_byte(brokers, tmp_path, monkeypatch, seed):
    platters = Platters(monkeypatch, random.Random(seed))
    outage = await Outage(brokers, tmp_path, disks=True, seal_patience=DEADLINE).begin(length=4096)
    acknowledged = {}
    for kept, returning in [(0.5, "abc"), (0, "bde"), (0.5, "efg")]:
        lines = await cut_under_load(outage, platters, kept)
        assert min(lines) > max(acknowledged, default=0)
        acknowledged |= lines
        await outage.start(returning)
    await outage.answer(pb.OK)
    await outage.start("abcd")
    await eventually(lambda: not [p for n in "abcd" for p in old_spools(outage, n)], "late uploads")
    await outage.stop(list(outage.running))
    content = stored(tmp_path, JOURNAL)
    assert all(content[begin : begin + 200] == line for begin, line in acknowledged.items())


def old_spools(outage, name):
    run = outage.running[name].broker._folder.run
    return [path for path in outage.folder(name).glob("*.spool") if run not in path.name]


async def test_a_sync_that_does_nothing_is_noticed(brokers, tmp_path, monkeypatch):
    platters = Platters(monkeypatch, random.Random(0))
    outage = await Outage(brokers, tmp_path, disks=True, seal_patience=DEADLINE).begin()
    await eventually(lambda: stored(tmp_path, JOURNAL), "the first upload")
    platters.forgets = True
    acknowledged = await cut_under_load(outage, platters, 0)
    await outage.start("abc")
    assert (await outage.answer(pb.OK)).commit.end <= min(acknowledged)
