"""Rules for shard specs and the other messages of consumers."""

import posixpath
from collections.abc import Mapping

from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.durations import to_seconds
from gazette.protocol.validation.broker_requests import check_change_shape
from gazette.protocol.validation.fields import (
    InvalidField,
    check_clean_path,
    check_enum,
    check_journal_name,
    check_range,
    check_token,
    shown,
)
from gazette.protocol.validation.labels import check_selector, check_spec_labels
from gazette.protocol.validation.members import check_header, check_process_spec, check_route


def check_shard_id(shard: str, at: str) -> None:
    check_token(shard, at, 4, 512)


def check_shard_spec(spec: cpb.ShardSpec, at: str) -> None:
    check_shard_id(spec.id, f"{at}.id")
    for index, source in enumerate(spec.sources):
        check_source(source, f"{at}.sources[{index}]")
        if index and spec.sources[index - 1].journal >= source.journal:
            raise InvalidField(f"{at}.sources[{index}].journal", "is repeated or out of order")
    _check_recovery(spec, at)
    if to_seconds(spec.max_txn_duration) <= 0:
        raise InvalidField(f"{at}.max_txn_duration", "must be positive")
    if to_seconds(spec.min_txn_duration) < 0:
        raise InvalidField(f"{at}.min_txn_duration", "must not be negative")
    check_spec_labels(spec.labels, f"{at}.labels", reserved=("id",))


def check_source(source: cpb.ShardSpec.Source, at: str) -> None:
    check_journal_name(source.journal, f"{at}.journal")
    check_range(source.min_offset, f"{at}.min_offset", 0)


def _check_recovery(spec: cpb.ShardSpec, at: str) -> None:
    # They are read with the primary hints, in one etcd transaction of at most 128 operations.
    check_range(spec.hint_backups, f"{at}.hint_backups", 0, 127)
    hints = spec.hint_prefix
    if not spec.recovery_log_prefix:
        if hints:
            raise InvalidField(f"{at}.hint_prefix", "must be empty without a recovery_log_prefix")
        return
    check_clean_path(f"{spec.recovery_log_prefix}/{spec.id}", f"{at}.recovery_log_prefix", 4, 512)
    if not hints.startswith("/") or hints.startswith("//") or posixpath.normpath(hints) != hints:
        raise InvalidField(
            f"{at}.hint_prefix", f"{shown(hints)} must be a clean absolute path, like /app/hints"
        )


def check_consumer_spec(spec: cpb.ConsumerSpec, at: str) -> None:
    check_process_spec(spec.process_spec, f"{at}.process_spec")


def check_replica_status(status: cpb.ReplicaStatus, at: str) -> None:
    check_enum(status.code, f"{at}.code", cpb.ReplicaStatus.Code.values())
    if bool(status.errors) != (status.code == cpb.ReplicaStatus.FAILED):
        raise InvalidField(f"{at}.errors", "must be present exactly when the code is FAILED")


def check_checkpoint(checkpoint: cpb.Checkpoint, at: str) -> None:
    for journal, source in checkpoint.sources.items():
        here = f"{at}.sources[{journal}]"
        check_journal_name(journal, here)
        check_range(source.read_through, f"{here}.read_through", 0)
        for index, producer in enumerate(source.producers):
            if len(producer.id) != 6:
                raise InvalidField(f"{here}.producers[{index}].id", "must be 6 bytes long")
            check_range(producer.state.begin, f"{here}.producers[{index}].state.begin", -1)
    for journal in checkpoint.ack_intents:
        check_journal_name(journal, f"{at}.ack_intents[{journal}]")


def check_stat_request(request: cpb.StatRequest, at: str) -> None:
    if request.HasField("header"):
        check_header(request.header, f"{at}.header")
    check_shard_id(request.shard, f"{at}.shard")
    _check_offsets(request.read_through, f"{at}.read_through")


def check_stat_response(response: cpb.StatResponse, at: str) -> None:
    check_status_and_header(response, at)
    _check_offsets(response.read_through, f"{at}.read_through")
    _check_offsets(response.publish_at, f"{at}.publish_at")


def check_list_request(request: cpb.ListRequest, at: str) -> None:
    check_selector(request.selector, f"{at}.selector")


def check_list_response(response: cpb.ListResponse, at: str) -> None:
    check_status_and_header(response, at)
    for index, shard in enumerate(response.shards):
        check_listed_shard(shard, f"{at}.shards[{index}]")


def check_listed_shard(shard: cpb.ListResponse.Shard, at: str) -> None:
    check_shard_spec(shard.spec, f"{at}.spec")
    check_range(shard.mod_revision, f"{at}.mod_revision", 1)
    check_route(shard.route, f"{at}.route")
    if len(shard.status) != len(shard.route.members):
        raise InvalidField(f"{at}.status", "needs one entry for each member of the route")
    for index, status in enumerate(shard.status):
        check_replica_status(status, f"{at}.status[{index}]")


def check_apply_request(request: cpb.ApplyRequest, at: str) -> None:
    for index, change in enumerate(request.changes):
        check_change(change, f"{at}.changes[{index}]")


def check_change(change: cpb.ApplyRequest.Change, at: str) -> None:
    check_change_shape(change, at)
    if not change.delete:
        check_shard_spec(change.upsert, f"{at}.upsert")
    elif change.HasField("primary_hints"):
        raise InvalidField(f"{at}.primary_hints", "must be unset in a deletion")
    else:
        check_shard_id(change.delete, f"{at}.delete")


def check_hints_request(request: cpb.GetHintsRequest, at: str) -> None:
    check_shard_id(request.shard, f"{at}.shard")


def check_unassign_request(request: cpb.UnassignRequest, at: str) -> None:
    for index, shard in enumerate(request.shards):
        check_shard_id(shard, f"{at}.shards[{index}]")


def check_unassign_response(response: cpb.UnassignResponse, at: str) -> None:
    check_enum(response.status, f"{at}.status", cpb.Status.values())


def check_status_and_header(
    response: cpb.StatResponse | cpb.ListResponse | cpb.ApplyResponse | cpb.GetHintsResponse,
    at: str,
) -> None:
    check_enum(response.status, f"{at}.status", cpb.Status.values())
    check_header(response.header, f"{at}.header")


def _check_offsets(offsets: Mapping[str, int], at: str) -> None:
    for journal, offset in offsets.items():
        check_journal_name(journal, f"{at}[{journal}]")
        check_range(offset, f"{at}[{journal}]", 0)
