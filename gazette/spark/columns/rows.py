"""Frames to the rows that Spark asked for: decoded columns, metadata, and bad rows by `mode`."""

import datetime
import functools
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gazette.errors import DataError, InvalidInput
from gazette.message.frames import FEW, MAX_FRAME_BYTES, Frames
from gazette.message.uuids import clock_at
from gazette.spark.columns.json_decoding import BAD_VALUE, Decoder
from gazette.spark.read.options import ReadOptions

METADATA = pa.schema(
    [
        ("_journal", pa.string()),
        ("_offset", pa.int64()),
        ("_published_at", pa.timestamp("us", "UTC")),
    ]
)
_log = logging.getLogger(__name__)

_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


def data_columns(schema: pa.Schema, options: ReadOptions) -> pa.Schema:
    """The columns that come from the message itself."""
    added = {field.name: field.type for field in METADATA} | {options.corrupt_column: pa.string()}
    for field in schema:
        if schema.names.count(field.name) > 1:
            raise InvalidInput(f"two columns are named {field.name}; rename one")
        if added.get(field.name, field.type) != field.type:
            raise InvalidInput(f"column {field.name} must have the type {added[field.name]}")
        if options.mode == "PERMISSIVE" and not field.nullable:
            raise InvalidInput(f"column {field.name} must be nullable for the mode PERMISSIVE")
    if options.include_metadata and not set(METADATA.names) & set(schema.names):
        raise InvalidInput(
            "includeMetadata cannot add to a given schema; put in it any of "
            "_journal string, _offset long, _published_at timestamp"
        )
    return pa.schema([field for field in schema if field.name not in added])


def within_times(frames: Frames, options: ReadOptions) -> Frames:
    first, last = options.starting_time, options.ending_time
    if first is None and last is None:
        return frames
    times, wanted = _microseconds(frames), frames.clocks > 0
    if not wanted.all():
        _warn_of_no_time(frames.journal)
    if first is not None:
        wanted &= times >= (first - _EPOCH) // datetime.timedelta.resolution
    if last is not None:
        wanted &= times < (last - _EPOCH) // datetime.timedelta.resolution
    return frames.select(np.flatnonzero(wanted))


@functools.lru_cache(maxsize=1024)  # So that it is said once.
def _warn_of_no_time(journal: str) -> None:
    _log.warning(
        "journal %s has messages without a UUID, which have no time, so startingTime and "
        "endingTime leave them out; filter by a column of your own instead",
        journal,
    )


def check_sizes(frames: Frames) -> None:
    """Of a frame past the limit, a splitter keeps only the head."""
    if (frames.ends - frames.begins > MAX_FRAME_BYTES).any():
        raise ValueError(f"the line is over the limit of {MAX_FRAME_BYTES >> 20} MiB")


def smaller_pieces(frames: Frames) -> Iterator[Frames]:
    """To close in on the bad frames, as no parser that is fast can say which they are."""
    step = len(frames) // FEW + 1
    return (frames[start : start + step] for start in range(0, len(frames), step))


def bad_row(frame: Frames, cause: Exception) -> DataError:
    return DataError(
        f"journal {frame.journal}, offset {frame.begins[0]}: {cause}; the message is "
        f"{frame.data.rstrip()[:200]!r}; to read on, set mode to PERMISSIVE or DROPMALFORMED"
    )


class RowBuilder:
    def __init__(self, schema: pa.Schema, decoder: Decoder, options: ReadOptions) -> None:
        self._schema = schema
        self._decoder = decoder
        self._options = options

    def batches(self, frames: Frames) -> list[pa.RecordBatch]:
        tables = list(self._tables(within_times(self._decoder.messages(frames), self._options)))
        batches: list[pa.RecordBatch] = []
        if tables:
            batches = pa.concat_tables(tables).combine_chunks().to_batches()
        return batches

    def _tables(self, frames: Frames) -> Iterator[pa.Table]:
        if not len(frames):
            return
        try:
            check_sizes(frames)
            decoded = self._decoder.decode(frames)
        except BAD_VALUE as error:
            if len(frames) > 1:
                for piece in smaller_pieces(frames):
                    yield from self._tables(piece)
            elif self._options.mode == "FAILFAST":
                raise bad_row(frames, error) from None
            elif self._options.mode == "PERMISSIVE":
                text = frames.data.rstrip(b"\r\n").decode(errors="replace")
                corrupt = {self._options.corrupt_column: pa.array([text])}
                yield self._table(frames, self._decoder.salvage(frames) | corrupt)
        else:
            yield self._table(frames, dict(zip(decoded.column_names, decoded.columns, strict=True)))

    def _table(self, frames: Frames, decoded: dict[str, Any]) -> pa.Table:
        def column(field: pa.Field) -> Any:
            if field.name in decoded:
                return decoded[field.name]
            if field.name == "_journal":
                return pa.repeat(frames.journal, len(frames))
            if field.name == "_offset":
                return pa.array(frames.begins)
            if field.name == "_published_at":
                return pa.array(_microseconds(frames), field.type, mask=frames.clocks == 0)
            return pa.nulls(len(frames), field.type)

        return pa.Table.from_arrays([column(field) for field in self._schema], schema=self._schema)


def _microseconds(frames: Frames) -> Any:
    return ((frames.clocks >> 4).astype(np.int64) - (clock_at(0) >> 4)) // 10
