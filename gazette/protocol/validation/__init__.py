"""Checks wire messages against the protocol's rules. An error gives the path of the field."""

from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.validation import (
    broker_requests,
    broker_responses,
    journals,
    labels,
    members,
    shards,
)
from gazette.protocol.validation.fields import InvalidField, check_journal_name, is_clean_path

__all__ = [
    "InvalidField",
    "is_clean_path",
    "parse_valid",
    "strip_meta",
    "validate",
    "validate_journal_name",
]

M = TypeVar("M", bound=Message)

_CHECKS: dict[type[Message], Callable[[Any, str], None]] = {
    pb.Label: labels.check_label,
    pb.LabelSet: labels.check_label_set,
    pb.LabelSelector: labels.check_selector,
    pb.ProcessSpec: members.check_process_spec,
    pb.ProcessSpec.ID: members.check_process_id,
    pb.Route: members.check_route,
    pb.Header: members.check_header,
    pb.Header.Etcd: members.check_etcd_header,
    pb.JournalSpec: journals.check_journal_spec,
    pb.JournalSpec.Fragment: journals.check_fragment_spec,
    pb.JournalSpec.Suspend: journals.check_suspend,
    pb.BrokerSpec: journals.check_broker_spec,
    pb.Fragment: journals.check_fragment,
    pb.ReadRequest: broker_requests.check_read_request,
    pb.AppendRequest: broker_requests.check_append_request,
    pb.ReplicateRequest: broker_requests.check_replicate_request,
    pb.ListRequest: broker_requests.check_list_request,
    pb.ApplyRequest: broker_requests.check_apply_request,
    pb.ApplyRequest.Change: broker_requests.check_change,
    pb.FragmentsRequest: broker_requests.check_fragments_request,
    pb.FragmentStoreHealthRequest: broker_requests.check_health_request,
    pb.ReadResponse: broker_responses.check_read_response,
    pb.AppendResponse: broker_responses.check_append_response,
    pb.ReplicateResponse: broker_responses.check_replicate_response,
    pb.ListResponse: broker_responses.check_list_response,
    pb.ListResponse.Journal: broker_responses.check_listed_journal,
    pb.ApplyResponse: broker_responses.check_status_and_header,
    pb.FragmentsResponse: broker_responses.check_fragments_response,
    pb.FragmentStoreHealthResponse: broker_responses.check_status_and_header,
    cpb.ShardSpec: shards.check_shard_spec,
    cpb.ShardSpec.Source: shards.check_source,
    cpb.ConsumerSpec: shards.check_consumer_spec,
    cpb.ReplicaStatus: shards.check_replica_status,
    cpb.Checkpoint: shards.check_checkpoint,
    cpb.StatRequest: shards.check_stat_request,
    cpb.StatResponse: shards.check_stat_response,
    cpb.ListRequest: shards.check_list_request,
    cpb.ListResponse: shards.check_list_response,
    cpb.ListResponse.Shard: shards.check_listed_shard,
    cpb.ApplyRequest: shards.check_apply_request,
    cpb.ApplyRequest.Change: shards.check_change,
    cpb.ApplyResponse: shards.check_status_and_header,
    cpb.GetHintsRequest: shards.check_hints_request,
    cpb.GetHintsResponse: shards.check_status_and_header,
    cpb.UnassignRequest: shards.check_unassign_request,
    cpb.UnassignResponse: shards.check_unassign_response,
}


def validate(message: Message) -> None:
    """Raise InvalidField, a kind of InvalidInput, at the first rule that the message breaks."""
    _CHECKS[type(message)](message, "")


def parse_valid(kind: type[M], raw: bytes) -> M:
    try:
        message = kind.FromString(raw)
    except DecodeError as error:
        raise InvalidInput(f"not a {kind.__name__}: {error}") from error
    validate(message)
    return message


def validate_journal_name(name: str) -> None:
    """Check a name as requests give it, which allows a `;meta` suffix."""
    check_journal_name(name, "journal name")


def strip_meta(journal: str) -> str:
    return journal.partition(";")[0]
