"""Judges a run against one of a tenth of its size, by time and by memory."""

from pathlib import Path
from typing import NamedTuple

import psutil

from bench import harness, report

_TENTH = "Gazette at a tenth"
_MOST_GROWTH = 12
_MOST_MEGABYTES = 300  # Beyond the caches.


class Outcome(NamedTuple):
    seconds: float
    megabytes: float


_Runs = list[Outcome] | harness.Absent


def record_growth(work: str, tenth: _Runs, whole: _Runs, cache_bytes: int) -> None:
    runs = {_TENTH: tenth, report.OURS: whole}
    growth = report.at_most(_MOST_GROWTH, of=_TENTH)
    report.record(f"Time for {work}", "s", runs, growth, pick=lambda outcome: outcome.seconds)
    caches = round(cache_bytes / 1e6)
    report.record(
        f"Peak memory for {work}",
        "MB",
        runs,
        report.at_most(_MOST_MEGABYTES + caches),
        pick=lambda outcome: outcome.megabytes,
        note=f"Resident, lease keeper included. The bound allows {caches} MB for caches",
    )


def peak_megabytes(consumer: harness.Served) -> float:
    worker = psutil.Process(consumer.process.pid)
    return sum(_peak_bytes(each.pid) for each in [worker, *worker.children()]) / 1e6


def _peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
