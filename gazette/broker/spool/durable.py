"""A spool file that survives a crash: two slots for commit records, then the content.

Records go to the slots in turn, and each is synced before the next is written, so a crash can tear
only the newer one. A record holds the SHA-1 of the content that it commits, which lets one sync
cover both: a record whose content did not reach the disk is recognised, and the older one stands.
"""

import hashlib
import logging
import os
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from gazette.broker.append.rules import MAX_REGISTERS_SIZE
from gazette.broker.spool.files import SpoolFile, write_all
from gazette.errors import DataError
from gazette.fragment.folder import sync_folder
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

log = logging.getLogger(__name__)

VERSION = 1
SLOT_SIZE = 2 * MAX_REGISTERS_SIZE
CONTENT_START = 2 * SLOT_SIZE

_MAGIC = b"GZSP"
_FRAME = struct.Struct(">4sIII")  # Magic, version, and the length and CRC-32 of what follows.
_BODY = struct.Struct(">QQI")  # Sequence, the spec's create revision, the fragment's length.
_sync_content = getattr(os, "fdatasync", os.fsync)


class Record(NamedTuple):
    created: int  # The spec's create revision, which tells a journal from an earlier namesake.
    fragment: Fragment
    registers: pb.LabelSet


class DurableFile(SpoolFile):
    def __init__(self, path: Path, *, create: bool) -> None:
        flags = os.O_RDWR | (os.O_CREAT | os.O_EXCL if create else 0)
        super().__init__(os.open(path, flags, 0o600), CONTENT_START)
        self.path = path
        self._sequence = 0  # Of the next record.

    def commit(self, record: Record) -> None:
        """Write a record and sync it with the content. Blocks; one call at a time."""
        fragment = record.fragment.to_proto().SerializeToString()
        body = _BODY.pack(self._sequence, record.created, len(fragment))
        body += fragment + record.registers.SerializeToString()
        frame = _FRAME.pack(_MAGIC, VERSION, len(body), zlib.crc32(body))
        write_all(self.descriptor, self._sequence % 2 * SLOT_SIZE, frame + body)
        _sync_content(self.descriptor)
        if not self._sequence:
            sync_folder(self.path.parent)
        self._sequence += 1

    def recover(self) -> Record | None:
        """Cut the file back to its last whole commit. None if it never had one. Blocks."""
        slots = [os.pread(self.descriptor, SLOT_SIZE, start) for start in (0, SLOT_SIZE)]
        decoded = sorted(filter(None, map(self._decode, (0, 1), slots)), key=lambda slot: -slot[0])
        for sequence, record in decoded:
            if self._holds(record.fragment):
                self._sequence = sequence + 1
                # A torn newer record goes too, or later content might make it whole.
                write_all(self.descriptor, self._sequence % 2 * SLOT_SIZE, bytes(_FRAME.size))
                os.ftruncate(self.descriptor, CONTENT_START + record.fragment.length)
                os.fsync(self.descriptor)  # A killed process may have left it in the page cache.
                return record
            log.warning("%s: dropping a commit whose content is incomplete", self.path)
        if any(slots[1]):
            raise self._damaged("no commit record matches its content")
        return None

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def _decode(self, index: int, slot: bytes) -> tuple[int, Record] | None:
        if len(slot) < _FRAME.size or not slot.startswith(_MAGIC):
            return None
        _, version, length, checksum = _FRAME.unpack_from(slot)
        if version != VERSION:
            raise DataError(
                f"spool file {self.path} has format {version}, but this Gazette reads only "
                f"format {VERSION}; run the Gazette that wrote it"
            )
        body = slot[_FRAME.size : _FRAME.size + length]
        if len(body) < _BODY.size or zlib.crc32(body) != checksum:
            return None
        sequence, created, fragment_length = _BODY.unpack_from(body)
        split = _BODY.size + fragment_length
        try:
            fragment = Fragment.from_proto(pb.Fragment.FromString(body[_BODY.size : split]))
            registers = pb.LabelSet.FromString(body[split:])
        except DecodeError as error:
            raise self._damaged("a commit record cannot be decoded") from error
        if sequence % 2 != index or sequence >= 2**63 or fragment.length < 0:
            raise self._damaged("a commit record holds impossible numbers")
        return sequence, Record(created, fragment, registers)

    def _damaged(self, how: str) -> DataError:
        return DataError(
            f"spool file {self.path} is damaged: {how}; "
            "restore it, or delete it to give up its bytes"
        )

    def _holds(self, fragment: Fragment) -> bool:
        digest = hashlib.sha1()
        try:
            for chunk in self.chunks(fragment.length):
                digest.update(chunk)
        except DataError:
            return False
        return not fragment.length or digest.digest() == fragment.sum
