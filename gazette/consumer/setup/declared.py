"""Gives a new application the shards for each partition that its class declares."""

import logging
from collections.abc import Iterable

from gazette.consumer.application import shards_per_partition
from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.setup.ranges import RangeRecord, family_of, range_key, recording
from gazette.consumer.setup.scheme import ShardView, recovery_log_of
from gazette.consumer.setup.specs import default_spec, reading_of, with_range
from gazette.consumer.setup.wiring import Wiring
from gazette.etcd.operations import CreateRevisionIs, Op
from gazette.journal.client import JournalClient
from gazette.message.ranges import WHOLE
from gazette.protocol.recoverylog_pb2 import FSMHints

_log = logging.getLogger(__name__)


async def declare_ranges(
    wiring: Wiring, view: ShardView, client: JournalClient, roots: Iterable[str]
) -> bool:
    """Record the families of the roots that have never run. Returns whether there were any."""
    name, count = wiring.application.name, shards_per_partition(wiring.application)
    if count == 1:
        return False
    new = [id for id in roots if not (view.get(view.item_key(id)) or view.get(range_key(view, id)))]
    # A deleted spec leaves its state in its log, and only a split can divide that.
    logs = {each.spec.name for each in await client.list(f"prefix=recovery/{name}/")} if new else ()
    specs = [default_spec(name, id, {}, 0) for id in sorted(new)]
    specs = [spec for spec in specs if recovery_log_of(spec) not in logs]
    for root in specs:
        writes: list[Op] = []
        for keys in WHOLE.parts(count):
            spec = with_range(name, root, keys.shard_id(root.id), keys)
            hints = StoredHints(view.etcd, spec)
            writes.append(recording(view, spec.id, RangeRecord(str(keys))))
            writes.append(hints.storing(FSMHints(log=hints.log)))
        absent = [
            CreateRevisionIs(k, 0) for k in (view.item_key(root.id), range_key(view, root.id))
        ]
        await view.wait_for((await view.etcd.txn(absent, writes)).revision)
    return bool(specs)


def warn_if_declared_late(wiring: Wiring, view: ShardView) -> None:
    count = shards_per_partition(wiring.application)
    if count > 1 and (few := [id for id in reading_of(view) if len(family_of(view, id)) < count]):
        _log.warning(
            "%s has run before, so shards_per_partition = %d does not apply to %s; to get more "
            "shards, run `gazctl shards split`",
            *(wiring.application.name, count, min(few)),
        )
