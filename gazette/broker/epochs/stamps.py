"""Tells etcd of a folder's run, and keeps telling it how far the folder has come."""

import asyncio
import logging
from collections.abc import Callable

from gazette.broker.epochs.records import Epoch
from gazette.broker.epochs.registry import Epochs
from gazette.broker.spool.folder import FIRST_FORMAT_RUN, SpoolFolder
from gazette.broker.spool.leftover import Leftover
from gazette.errors import Unavailable

log = logging.getLogger(__name__)


async def begin_run(epochs: Epochs, folder: SpoolFolder, found: list[Leftover]) -> None:
    """Before the run takes any byte, so that a later one can tell this etcd from another."""
    await epochs.add_run(folder.run)
    await epochs.load()
    # A spool of the first format had no epoch, as its broker was alone.
    old = [left for left in found if left.run == FIRST_FORMAT_RUN]
    for left in old:
        if not epochs.get(left.journal):
            epoch = Epoch(left.created, 1, {left.token: "dev-broker"}, left.end, 0)
            await epochs.replace(epochs.unchanged(left.journal), epoch)
    if old:
        await epochs.load()


async def end_runs(
    epochs: Epochs, folder: SpoolFolder, vouching: set[str], meanwhile: Callable[[], None]
) -> None:
    """After a power cut nobody else evicts them, and their journals would wait out the lease."""
    await epochs.evict_runs([*vouching, *folder.finished_runs], meanwhile)
    finished = folder.finished_runs.items()
    await epochs.forget_runs([run for run, stamp in finished if epochs.stamps.get(run) == stamp])


async def keep_stamping(epochs: Epochs, folder: SpoolFolder, seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        if (stamp := await folder.next_stamp()) != epochs.stamps.get(folder.run):
            try:
                await epochs.put_stamp(folder.run, stamp)
            except Unavailable as error:
                log.info("cannot stamp %s yet: %s", folder.path, error)
