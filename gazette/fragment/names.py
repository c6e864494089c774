"""A fragment's identity, and the name that it has in a blob store."""

import re
import struct
from typing import NamedTuple

from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.validation import is_clean_path

EMPTY_SUM = bytes(20)

_SUM_PARTS = struct.Struct(">QQI")
WRITTEN_EXTENSIONS = {
    pb.NONE: ".raw",
    pb.GZIP: ".gz",
    pb.ZSTANDARD: ".zst",
    pb.SNAPPY: ".sz",
    pb.GZIP_OFFLOAD_DECOMPRESSION: "",
}
_CODECS = {extension: codec for codec, extension in WRITTEN_EXTENSIONS.items()} | {
    ".gzip": pb.GZIP,
    ".zstandard": pb.ZSTANDARD,
    ".snappy": pb.SNAPPY,
    ".gzod": pb.GZIP_OFFLOAD_DECOMPRESSION,
}
_NAME = re.compile(r"([0-9a-f]+)-([0-9a-f]+)-([0-9a-f]{40})(\.[a-z]+)?", re.IGNORECASE | re.ASCII)


class Fragment(NamedTuple):
    """The bytes of a journal from `begin` up to `end`."""

    journal: str
    begin: int
    end: int
    sum: bytes = EMPTY_SUM  # SHA-1 of the uncompressed bytes.
    codec: pb.CompressionCodec.ValueType = pb.NONE
    store: str = ""  # Empty until persisted.
    mod_time: int = 0
    postfix: str = ""
    listed_name: str = ""  # Set only where the store spells the name differently than we would.

    @property
    def length(self) -> int:
        return self.end - self.begin

    @property
    def name(self) -> str:
        extension = WRITTEN_EXTENSIONS[self.codec]
        return self.listed_name or f"{self.begin:016x}-{self.end:016x}-{self.sum.hex()}{extension}"

    @property
    def path(self) -> str:
        """Where the fragment lies below its store's URL."""
        return "/".join(part for part in (self.journal, self.postfix, self.name) if part)

    def to_proto(self) -> pb.Fragment:
        self.fill(message := pb.Fragment())
        return message

    def fill(self, message: pb.Fragment) -> None:
        """Describe it in an empty message, such as a field of another, which spares a copy."""
        message.journal, message.begin, message.end = self.journal, self.begin, self.end
        message.compression_codec, parts = self.codec, message.sum
        parts.part1, parts.part2, parts.part3 = _SUM_PARTS.unpack(self.sum)
        if self.store or self.mod_time or self.postfix:
            message.backing_store, message.mod_time = self.store, self.mod_time
            message.path_postfix = self.postfix

    @staticmethod
    def from_proto(message: pb.Fragment) -> "Fragment":
        parts = message.sum
        return Fragment(
            message.journal,
            message.begin,
            message.end,
            _SUM_PARTS.pack(parts.part1, parts.part2, parts.part3),
            message.compression_codec,
            message.backing_store,
            message.mod_time,
            message.path_postfix,
        )


def parse_path(journal: str, path: str) -> Fragment:
    """Read a fragment from its path below the journal's folder."""
    postfix, _, name = path.rpartition("/")
    match = _NAME.fullmatch(name)
    if not match:
        raise InvalidInput(f"{path!r} is not named <begin>-<end>-<sha1>.<codec>")
    codec = _CODECS.get((match[4] or "").lower())
    if codec is None:
        raise InvalidInput(f"{path!r} has the extension of no known codec")
    begin, end = int(match[1], 16), int(match[2], 16)
    if not begin <= end < 2**63:
        raise InvalidInput(f"{path!r} names an impossible range, {begin} to {end}")
    if postfix and not is_clean_path(postfix):
        raise InvalidInput(f"{path!r} lies in a folder whose name is not a clean path")
    fragment = Fragment(journal, begin, end, bytes.fromhex(match[3]), codec, postfix=postfix)
    return fragment if fragment.name == name else fragment._replace(listed_name=name)
