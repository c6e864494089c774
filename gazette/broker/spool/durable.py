"""A spool file that survives a crash: two slots for commit records, then the content.

Records go to the slots in turn, and each is synced before the next is written, so a crash can tear
only the newer one. A record holds the SHA-1 of the content that it commits, which lets one sync
cover both: a record whose content did not reach the disk is recognised, and the older one stands.
Once synced, a record is copied over the older one, so that later damage cannot pass for a tear.
"""

import hashlib
import logging
import os
import struct
import weakref
import zlib
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from gazette.broker.append.rules import MAX_REGISTERS_SIZE
from gazette.broker.spool import disk
from gazette.broker.spool.files import SpoolFile
from gazette.errors import DataError
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

log = logging.getLogger(__name__)

VERSION = 2
SLOT_SIZE = 2 * MAX_REGISTERS_SIZE
CONTENT_START = 2 * SLOT_SIZE

_MAGIC = b"GZSP"
_FRAME = struct.Struct(">4sIII")  # Magic, version, and the length and CRC-32 of what follows.
# The sequence, the spec's create revision, the encoded fragment's length, and the last of Record.
_BODIES = {1: struct.Struct(">QQI"), 2: struct.Struct(">QQIQQ?")}


class DamagedSpool(DataError):
    """A spool file lacks something that was synced."""


class Record(NamedTuple):
    created: int  # The spec's create revision, which tells a journal from an earlier namesake.
    fragment: Fragment
    registers: pb.LabelSet
    agreed_end: int = 0
    first_commit_time: int = 0
    has_successor: bool = False  # Whether a later file of the replica has been synced past its end.


class DurableFile(SpoolFile):
    """Its methods block, and are called one at a time."""

    def __init__(self, path: Path, *, create: bool) -> None:
        super().__init__(disk.open_file(path, create), CONTENT_START)
        self.path = path
        self.predecessor: weakref.ref[DurableFile] | None = None  # Until it knows of this one.
        self._sequence = 0  # Of the next record.
        self._record: Record | None = None
        self._encoded = b""

    def put(self, record: Record) -> None:
        """Write a record, which commit() then syncs."""
        fragment = record.fragment.to_proto().SerializeToString()
        numbers = _BODIES[VERSION].pack(0, record.created, len(fragment), *record[3:])
        self._record = record
        self._encoded = numbers[8:] + fragment + record.registers.SerializeToString()
        self._fill_slot()

    def _fill_slot(self) -> None:
        body = self._sequence.to_bytes(8) + self._encoded
        frame = _FRAME.pack(_MAGIC, VERSION, len(body), zlib.crc32(body))
        disk.write(self.descriptor, self._sequence % 2 * SLOT_SIZE, frame + body)

    def _synced(self) -> None:
        self._sequence += 1
        self._fill_slot()
        before = self.predecessor() if self.predecessor else None
        earlier = before._record if before else None
        if before and earlier and self._record and earlier.fragment.end < self._record.fragment.end:
            # Before any acknowledgement, or it would vouch for too little if this file were lost.
            before.put(earlier._replace(has_successor=True))
            disk.sync(before.descriptor)
            self.predecessor = None

    def recover(self) -> Record | None:
        """The last whole commit, or None if there never was one. Changes nothing."""
        slots = [os.pread(self.descriptor, SLOT_SIZE, start) for start in (0, SLOT_SIZE)]
        decoded = sorted(filter(None, map(self._decode, (0, 1), slots)), key=lambda slot: -slot[0])
        for _, record in decoded:
            if self._holds(record.fragment):
                return record
            log.info("%s: passing over a commit whose content is incomplete", self.path)
        if any(slots[1]):
            raise self._damaged("no commit record matches its content")
        return None

    def discard(self) -> None:
        disk.remove(self.path)

    def _decode(self, index: int, slot: bytes) -> tuple[int, Record] | None:
        if len(slot) < _FRAME.size or not slot.startswith(_MAGIC):
            return None
        _, version, length, checksum = _FRAME.unpack_from(slot)
        body = slot[_FRAME.size : _FRAME.size + length]
        if not body or zlib.crc32(body) != checksum:
            return None
        if not (layout := _BODIES.get(version)):
            raise DataError(
                f"spool file {self.path} has format {version}, but this Gazette reads only "
                f"formats 1 to {VERSION}; run the Gazette that wrote it"
            )
        try:
            sequence, created, fragment_length, *rest = layout.unpack_from(body)
            split = layout.size + fragment_length
            fragment = Fragment.from_proto(pb.Fragment.FromString(body[layout.size : split]))
            registers = pb.LabelSet.FromString(body[split:])
        except (DecodeError, struct.error) as error:
            raise self._damaged("a commit record cannot be decoded") from error
        if sequence % 2 != index or sequence >= 2**63 or fragment.length < 0:
            raise self._damaged("a commit record holds impossible numbers")
        # Format 1 was for lone brokers, whose every commit is agreed.
        return sequence, Record(created, fragment, registers, *(rest or [fragment.end]))

    def _damaged(self, how: str) -> DamagedSpool:
        return DamagedSpool(f"spool file {self.path} is damaged: {how}")

    def _holds(self, fragment: Fragment) -> bool:
        digest = hashlib.sha1()
        try:
            for chunk in self.chunks(fragment.length):
                digest.update(chunk)
        except DataError:
            return False
        return not fragment.length or digest.digest() == fragment.sum


def commit(records: dict[DurableFile, Record]) -> None:
    """Make records of one folder durable, with their content. Blocks.

    All are written before any is synced, so that the file system can commit them together.
    """
    for file, record in records.items():
        file.put(record)
    for file in records:
        disk.sync(file.descriptor)
    if new := next((file for file in records if not file._sequence), None):
        disk.sync_folder(new.path.parent)
    for file in records:
        file._synced()
