"""Walks over a family's committed keys, whoever owns them."""

from collections.abc import Iterator

from rocksdict import Rdict, ReadOptions

from gazette.store.rocksdb.keys import visible_ranges

_FIRST_KEYS = 500
_STEMS = 200


def keys_from(db: Rdict, start: bytes, limit: int) -> list[bytes]:
    options = ReadOptions()
    options.fill_cache(False)  # type: ignore[call-arg]
    keys: list[bytes] = []
    cursor = db.iter(options)
    try:
        for low, high in visible_ranges(None, start, None):
            cursor.seek(low)
            while len(keys) < limit and cursor.valid():
                key = cursor.key()
                if high is not None and key >= high:
                    break
                keys.append(key)
                cursor.next()
            cursor.status()  # Raises if the end was a read error.
    finally:
        del cursor  # Kept by a traceback, it would keep the database locked.
    return keys


def sample_keys(db: Rdict) -> Iterator[bytes]:
    """Keys of different kinds mostly differ in their first few bytes."""
    yield from keys_from(db, b"", _FIRST_KEYS)
    for length in (1, 3, 6):
        start = b""
        for _ in range(_STEMS):
            if not (found := keys_from(db, start, 1)):
                break
            yield found[0]
            stem = found[0][:length]
            start = stem + (b"\xff" * 4 if len(stem) == length else b"\0")
