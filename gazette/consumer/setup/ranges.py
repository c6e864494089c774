"""Which keys each shard has: a label on its spec, and a record that outlives the spec.

The shards that have come of one are its *family*, and that one is their *root*.
"""

import msgspec

from gazette.consumer.setup.scheme import ShardView
from gazette.errors import DataError, InvalidInput
from gazette.etcd.operations import KeyValue, Put
from gazette.message.ranges import LABEL, WHOLE, KeyRange
from gazette.protocol import labels
from gazette.protocol.consumer_pb2 import ShardSpec

_KIND = "ranges-v1"


class RangeRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    keys: str
    mark: int = 0
    """For a child: the author of the last operation that it has of its parent's log."""
    offset: int = 0
    """Where its history goes on, in its own log."""


def range_of(spec: ShardSpec) -> KeyRange:
    text = labels.value_of(spec.labels, LABEL)
    return KeyRange.parse(text) if text else WHOLE


def root_of(spec: ShardSpec) -> str:
    return range_of(spec).root_of(spec.id)


def range_key(view: ShardView, shard_id: str) -> str:
    return f"{view.root}/{_KIND}/{shard_id}"


def range_record(view: ShardView, shard_id: str) -> RangeRecord | None:
    found = view.get(range_key(view, shard_id))
    return None if found is None else _decode(found)


def recording(view: ShardView, shard_id: str, record: RangeRecord) -> Put:
    return Put(range_key(view, shard_id), msgspec.json.encode(record))


def recorded_range(view: ShardView, shard_id: str) -> KeyRange:
    record = range_record(view, shard_id)
    return WHOLE if record is None else KeyRange.parse(record.keys)


def family_of(view: ShardView, root: str) -> dict[str, KeyRange]:
    """By the records, so with any whose spec has been deleted."""
    family = {root: (keys := recorded_range(view, root))}
    while keys.end < WHOLE.end:
        id = KeyRange(keys.end).shard_id(root)
        if (record := range_record(view, id)) is None:
            raise DataError(f"etcd's key {range_key(view, id)} is missing; restore it")
        family[id] = keys = KeyRange.parse(record.keys)
    return family


async def later_relatives(view: ShardView, spec: ShardSpec) -> list[str]:
    """All that may have been split off it, by etcd's own word, as the view may be behind."""
    root, begin = root_of(spec), range_of(spec).begin
    found = await view.etcd.get_prefix(range_key(view, f"{root}."))
    ranges = {kv.key: KeyRange.parse(_decode(kv).keys) for kv in found}
    ids = {key: keys.shard_id(root) for key, keys in ranges.items() if keys.begin > begin}
    return [id for key, id in ids.items() if key == range_key(view, id)]


def check_keeps_range(view: ShardView, spec: ShardSpec) -> None:
    """Only a split changes a range, as only a split divides the state."""
    keys = recorded_range(view, spec.id)
    if labels.values_of(spec.labels, LABEL) != ([] if keys.is_whole else [str(keys)]):
        wanted = f"have no label {LABEL}" if keys.is_whole else f"keep its label {LABEL}={keys}"
        raise InvalidInput(
            f"shard {spec.id} must {wanted}, which only `gazctl shards split` changes; start "
            "from its present spec, in `gazctl shards list -o yaml`"
        )
    if not keys.is_whole and (item := view.items.get(spec.id)):
        for field in ("recovery_log_prefix", "hint_prefix"):
            if getattr(spec, field) != (held := getattr(item.spec, field)):
                raise InvalidInput(
                    f"shard {spec.id} has a key range, so its {field} must stay {held}: its "
                    "state, and that of the shards split off it, is found through that"
                )


def _decode(found: KeyValue) -> RangeRecord:
    try:
        return msgspec.json.decode(found.value, type=RangeRecord)
    except msgspec.DecodeError as error:
        raise DataError(f"etcd's key {found.key} is damaged: {error}") from None
