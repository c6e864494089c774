"""Reads a file of any format that we take. pyarrow is imported only for those that need it."""

import hashlib
import itertools
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath
from typing import IO, Any

from gazette.errors import InvalidInput
from gazette.ingest.json_files import read_json
from gazette.ingest.options import FileOptions
from gazette.ingest.rows import Reading, Rows
from gazette.ingest.streams import BLOCK_BYTES, as_utf8, content_of
from gazette.message.record.document import Schema
from gazette.message.record.schemas import fields_of

_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_PARQUET = b"PAR1"
_ARCHIVES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_MAX_BATCH_ROWS = 16_384


def format_of(name: str) -> str | None:
    """What a name such as `sales.csv.gz` says."""
    suffixes = PurePath(name.lower()).suffixes[-2:]
    return next((_BY_SUFFIX[each] for each in reversed(suffixes) if each in _BY_SUFFIX), None)


def digest_of(file: IO[bytes], others: Collection[str] = ()) -> tuple[str, str | None]:
    """Of its content, however that is compressed. Also the longest of `others` that it extends."""
    stops = sorted({int(other.partition("-")[0]) for other in others}, reverse=True)
    digest, size, extended = hashlib.sha256(), 0, None

    def so_far() -> str:
        return f"{size}-{digest.hexdigest()[:32]}"

    for block in content_of(file):
        while stops and (count := stops[-1] - size) < len(block):
            digest.update(block[:count])
            block, size = block[count:], stops.pop()
            extended = so_far() if so_far() in others else extended
        digest.update(block)
        size += len(block)
    return so_far(), extended


def read_file(
    file: IO[bytes], options: FileOptions, schema: Schema | None = None, key: Sequence[str] = ()
) -> Reading:
    """The records of a seekable file. What spoils more than one record raises InvalidInput.

    Without a format, text that opens with a brace or a bracket is JSON, and any other is CSV.
    """
    blocks = content_of(file)
    first = next(blocks, b"")
    blocks = itertools.chain([first], blocks)
    if options.format == "parquet" or (not options.format and first.startswith(_PARQUET)):
        return Reading(_parquet(file, blocks, options, schema), "row")
    if first.startswith(_ARCHIVES):
        raise InvalidInput("it is a workbook or a zip archive; save it as CSV, or unzip it")
    if first.startswith(_PARQUET + b"\x15"):
        raise InvalidInput(f"it is Parquet; give {options.flag('format', 'parquet')}")
    blocks = as_utf8(blocks, options)
    first = next(blocks, b"")
    if not first.strip() and len(first) < BLOCK_BYTES // 2:
        raise InvalidInput("it is empty")
    blocks = itertools.chain([first], blocks)
    kind = options.format or ("json" if first.lstrip().startswith((b"{", b"[")) else "csv")
    if kind in ("json", "jsonl"):
        return read_json(blocks, by_line=kind == "jsonl")
    from gazette.ingest.csv_files import read_csv

    return read_csv(blocks, options, schema, key)


def _parquet(
    file: IO[bytes], blocks: Iterator[bytes], options: FileOptions, schema: Schema | None
) -> Iterator[Rows]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from gazette.ingest.columns import rows_of_batch, with_named_index

    with tempfile.TemporaryFile() as plain:
        at = file.tell()
        file.seek(0)
        if file.read(len(_PARQUET)) != _PARQUET:  # Its index is at its end.
            file.seek(at)
            plain.writelines(blocks)
            file = plain
        try:
            parquet = pq.ParquetFile(file, buffer_size=BLOCK_BYTES // 16, pre_buffer=False)
            done, fields, rows = 0, fields_of(schema), parquet.metadata.num_rows
            for batch in with_named_index(_batches(parquet), parquet.schema_arrow, rows):
                yield rows_of_batch(batch, fields, options, done)
                done += batch.num_rows
        except (pa.ArrowException, OSError) as error:
            raise InvalidInput(f"it is not whole Parquet: {error}") from None


def _batches(parquet: Any) -> Iterator[Any]:
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        count = group.num_rows * BLOCK_BYTES // max(group.total_byte_size, 1)
        count = min(max(count, 1), _MAX_BATCH_ROWS)
        yield from parquet.iter_batches(count, [index], use_threads=False)
