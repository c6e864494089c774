"""Rules for journal specs, broker specs and fragments."""

from google.protobuf.duration_pb2 import Duration

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import format_nanos, to_seconds
from gazette.protocol.validation.fields import (
    InvalidField,
    check_clean_path,
    check_enum,
    check_journal_name,
    check_range,
    check_store,
)
from gazette.protocol.validation.labels import check_journal_labels
from gazette.protocol.validation.members import check_process_spec

_CODECS = {name: value for name, value in pb.CompressionCodec.items() if value != pb.INVALID}


def check_journal_spec(spec: pb.JournalSpec, at: str) -> None:
    check_clean_path(spec.name, f"{at}.name", 4, 512)
    check_range(spec.replication, f"{at}.replication", 1, 5)
    check_journal_labels(spec.labels, f"{at}.labels")
    check_fragment_spec(spec.fragment, f"{at}.fragment")
    check_enum(spec.flags, f"{at}.flags", pb.JournalSpec.Flag.values())
    check_range(spec.max_append_rate, f"{at}.max_append_rate", 0)
    check_suspend(spec.suspend, f"{at}.suspend")


def check_suspend(suspend: pb.JournalSpec.Suspend, at: str) -> None:
    check_enum(suspend.level, f"{at}.level", pb.JournalSpec.Suspend.Level.values())
    check_range(suspend.offset, f"{at}.offset", 0)


def check_fragment_spec(spec: pb.JournalSpec.Fragment, at: str) -> None:
    """The path template is not checked: a Go broker may have stored one that we cannot read."""
    check_range(spec.length, f"{at}.length", 1024, 2**34)
    _check_codec(spec.compression_codec, f"{at}.compression_codec")
    for index, store in enumerate(spec.stores):
        check_store(store, f"{at}.stores[{index}]")
    first_is_file = bool(spec.stores) and spec.stores[0].lower().startswith("file:")
    if first_is_file and spec.compression_codec == pb.GZIP_OFFLOAD_DECOMPRESSION:
        raise InvalidField(
            f"{at}.compression_codec", "a file store cannot offload decompression; use GZIP"
        )
    if not 1 <= to_seconds(spec.refresh_interval) <= 24 * 3600:
        raise InvalidField(
            f"{at}.refresh_interval", f"must be from 1s to 24h, not {_text(spec.refresh_interval)}"
        )
    if 0 != to_seconds(spec.flush_interval) < 60:
        raise InvalidField(
            f"{at}.flush_interval", f"must be 0 or at least 1m, not {_text(spec.flush_interval)}"
        )


def check_broker_spec(spec: pb.BrokerSpec, at: str) -> None:
    check_process_spec(spec.process_spec, f"{at}.process_spec")
    check_range(spec.journal_limit, f"{at}.journal_limit", 0, 2**17)


def check_fragment(fragment: pb.Fragment, at: str) -> None:
    check_journal_name(fragment.journal, f"{at}.journal")
    check_range(fragment.end, f"{at}.end", fragment.begin)
    _check_codec(fragment.compression_codec, f"{at}.compression_codec")
    check_clean_path(fragment.path_postfix, f"{at}.path_postfix", 0, 512)


def _check_codec(codec: int, at: str) -> None:
    if codec not in _CODECS.values():
        raise InvalidField(at, f"must be one of {', '.join(_CODECS)}")


def _text(duration: Duration) -> str:
    return format_nanos(duration.ToNanoseconds())
