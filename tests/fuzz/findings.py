"""Inputs that once failed, by target."""

FINDINGS = {
    "csv": {
        "a BOM before an oversized row": b"\x01\x00\x28\xff\xef\xbb\xbf" + b"x" * 240 + b"\n",
        "a BOM before the longest row": b"\x01\x00\x28\xff\xef\xbb\xbf" + b"x" * 159 + b"\n",
    },
    "selectors": {
        "a listed value that is not UTF-8": b"tier in (hot,\xd1arm)",
    },
    "journal-yaml": {
        "a duration of 0": (
            b"{name: logs, replication: 1, fragment: "
            b"{length: 64MiB, compression_codec: gzip, refresh_interval: 1m, flush_interval: 0s}}"
        ),
    },
    "log-operations": {
        "a write before a refusal": b"create /a\nwrite 1 0 1 x\nwrite 1 9223372036854775000 1 x",
        "a name too long": b"create /" + b"n" * 256,
        "a path too deep": b"create " + b"/d" * 1900,
        "an offset beyond the file system": b"create /a\nwrite 1 9223372036854775000 1 x",
    },
    "spool-files": {
        "a record that is not protobuf": b"put 8 \x01\nreseal",
        "a record in the other slot's turn": b"put 23 \x03\nreseal",
        "the last sequence number": b"put 32784 " + b"\xff" * 8 + b"\nreseal",
    },
    "sqlite-wal": {
        "a frame of page 0": b"put 35 \x00",
        "a log that is cut": b"cut 600",
        "billions of frames": b"\nindex\nput 19 \xff",
        "an empty index": b"\nindex\ncut 0",
    },
    "sqlite-files": {
        "a header that reserves part of each page": b"write 0 20 x",
    },
    "rocksdb-files": {
        "a damaged WAL hid later commits": b"write 0 20 x",
        "other digits hid later WALs": "write /\u0669\u0669.log 0 x".encode(),
    },
    "json-files": {
        "a state of a terabyte": b"write /state.json 1000000000000 x",
    },
}
