"""What stores check of the state that they recover."""

from google.protobuf.message import DecodeError

from gazette.errors import DataError
from gazette.protocol import consumer_pb2 as cpb
from gazette.store.contract import Shard


def check_kind(where: str, shard: Shard, own_file: str) -> None:
    """Refuse a log that has files, but not the one that this kind of store always has."""
    if (recorder := shard.recorder) and (files := recorder.files()) and own_file not in files:
        raise DataError(
            f"{where} cannot open: recovery log {recorder.log!r} holds the files of "
            f"another kind of store, such as {min(files)!r}; go back to that "
            "store, or rename the application to start afresh"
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
