"""The options that RocksDB is opened with."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

from rocksdict import (
    BlockBasedOptions,
    Cache,
    DBCompactionStyle,
    DBCompressionType,
    DBRecoveryMode,
    Options,
)

from gazette.errors import InvalidInput
from gazette.store.sizes import Sizes

_NEVER_SECONDS = 100 * 365 * 24 * 3600
_DELETION_WINDOW, _DELETIONS = 1024, 128
SHARED_BLOCK_CACHE_BYTES = 64 << 20
SHARED_WRITE_BUFFER_BYTES = 64 << 20

_REFUSED = {
    name: reason
    for reason, names in {
        "the recovery log could miss part of a write-ahead log": [
            "recycle_log_file_num",
            "wal_recovery_mode",
            "wal_size_limit_mb",
            "wal_ttl_seconds",
        ],
        "files outside the shard's directory are not recorded": ["db_paths", "env", "wal_dir"],
        "files could shrink while they are recorded": [
            "allow_mmap_writes",
            "use_direct_io_for_flush_and_compaction",
        ],
        "scans could miss keys, or see later writes": [
            "cuckoo_table_factory",
            "inplace_update_support",
            "memtable_factory",
            "plain_table_factory",
            "prefix_extractor",
            "unordered_write",
        ],
        "it deletes data, the checkpoint included": ["fifo_compaction_options"],
        "the store decides when a database is new or damaged": [
            "create_if_missing",
            "create_missing_column_families",
            "error_if_exists",
            "paranoid_checks",
        ],
    }.items()
    for name in names
}


@dataclass(frozen=True, kw_only=True)
class Tuning(Sizes):
    """Sizes for RocksDB, in bytes. `wal_bytes` is also the size of a write buffer."""

    cache_bytes: int = 32 << 20
    """For each family's recently used values, as Python objects; less in a crowded process."""
    table_bytes: int = 16 << 20
    manifest_bytes: int = 32 << 10


def rocksdb_options(
    tuning: Tuning,
    chosen: Mapping[str, object],
    *,
    captured: bool,
    create: bool,
    is_split: bool = False,
) -> Options:
    # Raw mode, always: in any other, rocksdict would unpickle values from a recovered image.
    options = Options(raw_mode=True)
    # Otherwise an image that lacks its files would open as an empty database.
    options.create_if_missing(create)
    options.create_missing_column_families(True)
    if captured:
        options.set_error_if_exists(create)
        # Obsolete WALs then move to archive/, where capture finds them, and none is recycled.
        options.set_wal_ttl_seconds(_NEVER_SECONDS)
        # A crash between slices tears a WAL's last record. If that is also the first to replay,
        # RocksDB's default mode drops the later WALs, and with them the next primary's commits.
        options.set_wal_recovery_mode(DBRecoveryMode.tolerate_corrupted_tail_records())

    # A take-over replays the WAL while it holds the GIL.
    options.set_write_buffer_size(tuning.wal_bytes)
    # Overwrites fill the WAL as they do the buffer, but an idle family could pin it for ever.
    options.set_max_total_wal_size(2 * tuning.wal_bytes)
    options.set_target_file_size_base(tuning.table_bytes)
    options.set_max_bytes_for_level_base(4 * tuning.table_bytes)
    options.set_max_manifest_file_size(tuning.manifest_bytes)
    options.set_manifest_preallocation_size(tuning.manifest_bytes)
    # Most reads that reach RocksDB are of keys that the write buffer does not hold.
    options.set_memtable_prefix_bloom_ratio(0.03)
    options.set_memtable_whole_key_filtering(True)
    options.set_compression_type(DBCompressionType.lz4())
    # These two spare a take-over from opening every table.
    options.set_max_open_files(256)
    options.set_skip_stats_update_on_db_open(True)
    # Each open WAL keeps a buffer that grows to this.
    options.set_writable_file_max_buffer_size(128 << 10)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(1 << 20)
    if is_split:
        # Deletions are small, so by size alone they would never be merged with what they delete.
        options.add_compact_on_deletion_collector_factory(_DELETION_WINDOW, _DELETIONS, 0.1)

    tables = BlockBasedOptions()
    tables.set_block_cache(_shared_block_cache())
    tables.set_bloom_filter(10, False)
    options.set_block_based_table_factory(tables)
    for name, value in chosen.items():
        _choose(options, name, value)
    return options


@cache
def _shared_block_cache() -> Cache:
    return Cache(SHARED_BLOCK_CACHE_BYTES)


def _choose(options: Options, given: str, value: object) -> None:
    name = str(given).lower().removeprefix("set_")
    if name in _REFUSED:
        raise InvalidInput(f"RocksDB option {given!r} is refused: {_REFUSED[name]}")
    if name == "compaction_style":  # By name, as rocksdict's styles cannot be told apart.
        if value not in ("level", "universal"):
            raise InvalidInput(
                f"RocksDB option {given!r} must be the text 'level' or 'universal'; "
                "FIFO would delete data, the checkpoint included"
            )
        value = getattr(DBCompactionStyle, str(value))()
    if (setter := getattr(options, f"set_{name}", None)) is None:
        known = [entry.removeprefix("set_") for entry in dir(options) if entry.startswith("set_")]
        hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, known, 1))
        raise InvalidInput(f"there is no RocksDB option {given!r}{hint}")
    try:
        setter(*value) if isinstance(value, tuple) else setter(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(f"RocksDB option {given!r} cannot be {value!r}: {error}") from error
