"""Faults in what the cluster is given to read: damaged fragments, and fatal messages."""

import asyncio
import contextlib
import random

_NEWEST = 6  # How many of a journal's fragments are damaged, beside its first.
_READER_AWAITED_SECONDS = 5


class _Damage:
    def __init__(self, cluster, key):
        self._errors, self._path = cluster.damaged, key.removeprefix(cluster.store_prefix)
        self._before = self._errors.setdefault(self._path, 0)

    @property
    def was_felt(self):
        return self._errors[self._path] > self._before


@contextlib.asynccontextmanager
async def flipped_bits(cluster, store, journals):
    """One in each of some stored fragments, until an operator restores them."""
    await store.look()
    keys = [store.keys_of(journal) for journal in journals]
    originals, damages = {}, []
    try:
        for key in sorted({key for each in keys for key in each[:1] + each[-_NEWEST:]}):
            if blob := await asyncio.to_thread(store.get, key):
                originals[key] = blob
                damages.append(_Damage(cluster, key))
                await asyncio.to_thread(store.replace, key, _flip(blob, random.Random(key)))
        yield damages
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_READER_AWAITED_SECONDS):
                while not any(damage.was_felt for damage in damages):
                    await asyncio.sleep(0.1)
    finally:
        await asyncio.to_thread(lambda: [store.replace(*each) for each in originals.items()])


def _flip(blob, chance):
    flipped = bytearray(blob)
    flipped[chance.randrange(len(blob))] ^= 1 << chance.randrange(8)
    return bytes(flipped)


@contextlib.asynccontextmanager
async def poisoned(cluster, stage, event_id):
    """The stage's handler segfaults at that event, until its shard has failed and named it."""
    poison = cluster.directory / f"{stage}-{event_id}"
    cluster.history.record("poisoned", stage=stage, id=event_id)
    cluster.poisoned.add(stage)
    cluster.unmended.add(stage)
    cluster.blamed.discard(stage)
    poison.touch()
    yield
    while stage not in cluster.blamed:
        await asyncio.sleep(0.05)
    poison.unlink()
    cluster.unmended.discard(stage)
    cluster.history.record("cured", stage=stage)
