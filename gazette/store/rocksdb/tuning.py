"""The options that RocksDB is opened with."""

from dataclasses import dataclass, fields

from rocksdict import BlockBasedOptions, Cache, DBCompressionType, Options

from gazette.errors import InvalidInput

_NEVER_SECONDS = 100 * 365 * 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Sizes, in bytes. None of them changes what a read returns."""

    cache_bytes: int = 32 << 20
    """For recently used keys and values, as Python objects."""
    block_cache_bytes: int = 32 << 20
    write_buffer_bytes: int = 4 << 20
    """Also bounds the write-ahead log, which a take-over replays while holding the GIL."""
    table_bytes: int = 16 << 20
    manifest_bytes: int = 32 << 10
    """A long-lived MANIFEST keeps all of the recovery log since its creation in use."""
    slice_bytes: int = 1 << 20
    """The most that one recorded write holds."""

    def __post_init__(self) -> None:
        for field in fields(self):
            size = getattr(self, field.name)
            if not isinstance(size, int) or size <= 0:
                raise InvalidInput(f"{field.name} must be a positive integer, not {size!r}")


def rocksdb_options(tuning: Tuning, *, captured: bool, create: bool) -> Options:
    # Raw mode, always: in any other, rocksdict would unpickle values from a recovered image.
    options = Options(raw_mode=True)
    # Otherwise an image that lacks its files would open as an empty database.
    options.create_if_missing(create)
    if captured:
        options.set_error_if_exists(create)
        # Obsolete WALs then move to archive/, where capture finds them, and none is recycled.
        options.set_wal_ttl_seconds(_NEVER_SECONDS)

    options.set_write_buffer_size(tuning.write_buffer_bytes)
    # Overwrites fill the WAL as they do the buffer, but an idle family could pin it for ever.
    options.set_max_total_wal_size(2 * tuning.write_buffer_bytes)
    options.set_target_file_size_base(tuning.table_bytes)
    options.set_max_bytes_for_level_base(4 * tuning.table_bytes)
    options.set_max_manifest_file_size(tuning.manifest_bytes)
    options.set_manifest_preallocation_size(tuning.manifest_bytes)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_max_open_files(256)  # Also spares a take-over from opening every table.
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(1 << 20)

    tables = BlockBasedOptions()
    tables.set_block_cache(Cache(tuning.block_cache_bytes))
    tables.set_bloom_filter(10, False)
    options.set_block_based_table_factory(tables)
    return options
