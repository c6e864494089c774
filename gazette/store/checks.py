"""What stores check of the state that they recover."""

from collections.abc import Mapping

from google.protobuf.message import DecodeError

from gazette.errors import DataError
from gazette.protocol import consumer_pb2 as cpb
from gazette.store.contract import StoreShard

# SQLite need not write the pages that it frees again before they leave its cache.
# A re-base's copy is filled in any order, and is not read before it has been renamed.
_HOLE_BYTES = {"/state.sqlite": 1 << 30, "/rebase.tmp": 1 << 63}


def check_kind(where: str, shard: StoreShard, own_file: str) -> None:
    """Refuse a log that has files, but not the one that this kind of store always has.

    Refuse one whose files have holes, too.
    """
    if (recorder := shard.recorder) and (files := recorder.files()) and own_file not in files:
        raise DataError(
            f"{where} cannot open: recovery log {recorder.log!r} holds the files of "
            f"another kind of store, such as {min(files)!r}; go back to that "
            "store, or rename the application to start afresh"
        )
    if recorder:
        check_holes(where, recorder.unwritten())


def check_holes(where: str, unwritten: Mapping[str, int]) -> None:
    """One wrong offset makes a file of terabytes. It takes no room until it is read or copied."""
    for path, size in unwritten.items():
        if size > _HOLE_BYTES.get(path, 0):
            raise DataError(
                f"{where} cannot open: its recovery log never wrote {size:,} bytes of {path!r}; "
                "restore the log's fragments, or rename the application to start afresh"
            )


def check_format(where: str, found: bytes, known: bytes) -> None:
    if found != known:
        raise DataError(
            f"{where} has format {found.decode(errors='replace')!r}, and this release "
            f"reads only {known.decode()!r}; upgrade Gazette"
        )


def decode_checkpoint(where: str, stored: bytes | None) -> cpb.Checkpoint:
    try:
        return cpb.Checkpoint.FromString(stored or b"")
    except DecodeError as error:
        raise DataError(f"{where} holds a damaged checkpoint: {error}") from error
