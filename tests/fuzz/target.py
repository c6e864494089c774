"""What a target is, and ways to take an input apart."""

import itertools
import tempfile
from collections.abc import Callable, Iterable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gazette.errors import GazetteError, InvariantError


@dataclass(frozen=True)
class Target:
    """`check` raises for a finding, and returns whether the parser accepted the input."""

    name: str
    check: Callable[[bytes], bool]
    seeds: Callable[[], Iterable[bytes]]
    words: tuple[bytes, ...] = ()  # Regular expressions and C code give the fuzzer no coverage.
    max_length: int = 4096


class Refusal:
    """Swallows an error that says what is wrong. Any other is a finding."""

    def __init__(self):
        self.error = None

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if not isinstance(error, GazetteError) or isinstance(error, InvariantError):
            return False
        assert len(str(error).split()) > 2, f"an unclear error: {error!r}"
        self.error = error
        return True

    def __bool__(self):
        return self.error is not None


def text_of(data):
    """As the operating system hands over an argument: bad UTF-8 becomes lone surrogates."""
    return data.decode(errors="surrogateescape")


def words(text):
    return tuple(word.encode() for word in text.split())


def cut(data, sizes):
    """Pieces whose lengths cycle through `sizes`. They grow, so that they stay few."""
    start = 0
    for count, size in enumerate(itertools.cycle(sizes or b"\0")):
        if start >= len(data):
            return
        yield data[start : (start := start + size + (1 << count // 8))]


def script_of(data):
    """Lines of fields, which mutate more fruitfully than nested lengths and checksums do."""
    return [line.split(b" ") for line in data.split(b"\n")]


def number(field, bits=64):
    """A signed integer of that width. Bytes other than digits count too, so mutations tell."""
    try:
        value = int(field)
    except ValueError:
        value = int.from_bytes(field)
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@contextmanager
def scratch_folder(parent=None):
    with tempfile.TemporaryDirectory(prefix="gazette-fuzz-", dir=parent) as name:
        yield Path(name).resolve()


@contextmanager
def replaced(module, **values):
    """As mock.patch.multiple, which would take most of an execution's time."""
    before = {name: getattr(module, name) for name in values}
    vars(module).update(values)
    try:
        yield
    finally:
        vars(module).update(before)


def damaged(content, script):
    """Applies the lines `put OFFSET BYTES` and `cut LENGTH`."""
    content = bytearray(content)
    for fields in script:
        match fields:
            case [b"put", offset, data]:
                start = number(offset) % (len(content) + 1)
                content[start : start + len(data)] = data
            case [b"cut", length]:
                del content[number(length) % (len(content) + 1) :]
    return bytes(content)
