"""The least that Python must do for the count: decode, drop duplicates, add, write to RocksDB.

It has no network, recovery log or pending transactions.
Run as a program: the input file, then a folder for RocksDB. Prints the seconds and counts as JSON.
"""

import itertools
import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
import rocksdict

_READ_BYTES = 1 << 20
_UUID = np.dtype([("low", ">u4"), ("middle", ">u2"), ("high", ">u2"), ("tail", ">u8")])


class Event(msgspec.Struct, gc=False):
    uuid: str
    key: str
    n: int
    page: str


def without_duplicates(events: list[Event], clocks: dict[int, int]) -> list[Event]:
    """Those whose clock is past every earlier one of their producer. Advances `clocks`."""
    digits = "".join([event.uuid for event in events]).replace("-", "")
    uuids = np.frombuffer(bytes.fromhex(digits), _UUID)
    low, middle, high, tail = (uuids[name].astype(np.uint64) for name in _UUID.names or ())
    stamps = (high & 0xFFF) << 52 | middle << 36 | low << 4 | tail >> 58 & 0xF
    producers = tail & (1 << 48) - 1
    is_new = np.empty(len(events), bool)
    for producer in np.unique(producers).tolist():
        own = producers == producer
        before = np.array([clocks.get(producer, 0)], np.uint64)
        highest = np.maximum.accumulate(np.concatenate([before, stamps[own]]))
        is_new[own] = stamps[own] > highest[:-1]
        clocks[producer] = int(highest[-1])
    return events if is_new.all() else list(itertools.compress(events, is_new.tolist()))


def main(lines: Path, folder: Path) -> None:
    decode = msgspec.json.Decoder(Event).decode_lines
    clocks: dict[int, int] = {}
    sums: dict[str, int] = defaultdict(int)
    totals: dict[str, int] = defaultdict(int)
    began = committed_at = time.perf_counter()
    database = rocksdict.Rdict(str(folder), rocksdict.Options(raw_mode=True))

    def commit() -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, n in sums.items():
            totals[key] = total = totals[key] + n
            batch.put(key.encode(), b"%d" % total)
        database.write(batch)
        sums.clear()

    with lines.open("rb") as source:
        while chunk := source.read(_READ_BYTES) + source.readline():
            for event in without_duplicates(decode(chunk), clocks):
                sums[event.key] += event.n
            if time.perf_counter() - committed_at >= 1:
                commit()
                committed_at = time.perf_counter()
    commit()
    seconds = time.perf_counter() - began
    counts = {key.decode(): int(total) for key, total in database.items()}  # type: ignore[union-attr]
    json.dump({"seconds": seconds, "counts": counts}, sys.stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
