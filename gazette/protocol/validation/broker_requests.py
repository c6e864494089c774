"""Rules for the requests that a broker accepts."""

import functools

from gazette.protocol import broker_pb2 as pb
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.durations import to_seconds
from gazette.protocol.labels import values_of
from gazette.protocol.validation.fields import (
    InvalidField,
    check_clean_path,
    check_enum,
    check_journal_name,
    check_only,
    check_range,
    check_store,
    shown,
)
from gazette.protocol.validation.journals import check_fragment, check_journal_spec
from gazette.protocol.validation.labels import check_label_set, check_selector
from gazette.protocol.validation.members import check_header

_SUSPEND_MODES = frozenset(pb.AppendRequest.Suspend.values())
_REMEMBERED_BYTES = 256


def check_read_request(request: pb.ReadRequest, at: str) -> None:
    _check_addressing(request, at)
    check_range(request.offset, f"{at}.offset", -1)
    if request.end_offset:
        check_range(request.end_offset, f"{at}.end_offset", max(1, request.offset))


def check_append_request(request: pb.AppendRequest, at: str) -> None:
    if not request.journal:
        fields = (field.name for field, _ in request.ListFields())
        check_only(fields, at, ("content", "min_etcd_revision"), "where no journal is named")
        return
    _check_addressing(request, at)
    if request.content:
        raise InvalidField(f"{at}.content", "must be unset in the message that names the journal")
    check_range(request.offset, f"{at}.offset", 0)
    check_enum(request.suspend, f"{at}.suspend", _SUSPEND_MODES)
    if request.HasField("check_registers"):
        if len(encoded := request.check_registers.SerializeToString()) <= _REMEMBERED_BYTES:
            _check_fence(encoded, at)
        else:
            check_selector(request.check_registers, f"{at}.check_registers")
    if request.HasField("union_registers"):
        check_label_set(request.union_registers, f"{at}.union_registers")
    if request.HasField("subtract_registers"):
        check_label_set(request.subtract_registers, f"{at}.subtract_registers")


@functools.lru_cache(maxsize=4096)
def _check_fence(encoded: bytes, at: str) -> None:
    """Every append to a recovery log repeats the same one."""
    check_selector(pb.LabelSelector.FromString(encoded), f"{at}.check_registers")


def check_replicate_request(request: pb.ReplicateRequest, at: str) -> None:
    fields = [field.name for field, _ in request.ListFields()]
    if fields == ["agreed"]:
        return
    if "proposal" not in fields:
        check_only(fields, at, ("content", "content_delta"), "without a proposal")
        if "content" not in fields:
            raise InvalidField(at, "needs a proposal or content")
        check_range(request.content_delta, f"{at}.content_delta", 0)
        return
    allowed = ("header", "deprecated_journal", "proposal", "acknowledge", "registers", "agreed")
    check_only(fields, at, allowed, "beside a proposal")
    check_fragment(request.proposal, f"{at}.proposal")
    check_label_set(request.registers, f"{at}.registers")
    if request.deprecated_journal not in ("", request.proposal.journal):
        raise InvalidField(f"{at}.deprecated_journal", "must be empty or the proposal's journal")
    if "header" in fields:
        check_header(request.header, f"{at}.header")
        if not request.acknowledge:
            raise InvalidField(f"{at}.acknowledge", "must be set beside a header")


def check_list_request(request: pb.ListRequest, at: str) -> None:
    selector = request.selector
    check_selector(selector, f"{at}.selector")
    for prefix in values_of(selector.include, "prefix") + values_of(selector.exclude, "prefix"):
        if not prefix.endswith("/"):
            raise InvalidField(f"{at}.selector", f"the prefix {shown(prefix)} must end in '/'")
    if request.HasField("watch_resume"):
        check_header(request.watch_resume, f"{at}.watch_resume")


def check_apply_request(request: pb.ApplyRequest, at: str) -> None:
    for index, change in enumerate(request.changes):
        check_change(change, f"{at}.changes[{index}]")


def check_change(change: pb.ApplyRequest.Change, at: str) -> None:
    check_change_shape(change, at)
    if change.delete:
        check_clean_path(change.delete, f"{at}.delete", 4, 512)
    else:
        check_journal_spec(change.upsert, f"{at}.upsert")


def check_change_shape(change: pb.ApplyRequest.Change | cpb.ApplyRequest.Change, at: str) -> None:
    if change.HasField("upsert") == bool(change.delete):
        raise InvalidField(at, "needs exactly one of upsert and delete")
    check_range(change.expect_mod_revision, f"{at}.expect_mod_revision", -1)
    if change.delete and change.expect_mod_revision == 0:
        raise InvalidField(
            f"{at}.expect_mod_revision", "a deletion needs the current revision, or -1 to force it"
        )


def check_fragments_request(request: pb.FragmentsRequest, at: str) -> None:
    _check_addressing(request, at)
    if request.end_mod_time:
        check_range(request.end_mod_time, f"{at}.end_mod_time", request.begin_mod_time)
    check_range(request.next_page_token, f"{at}.next_page_token", 0)
    check_range(request.page_limit, f"{at}.page_limit", 0, 10_000)
    if request.HasField("signatureTTL") and to_seconds(request.signatureTTL) <= 0:
        raise InvalidField(f"{at}.signatureTTL", "must be positive")


def check_health_request(request: pb.FragmentStoreHealthRequest, at: str) -> None:
    check_store(request.fragment_store, f"{at}.fragment_store")
    if prefix := request.check_delete_prefix:
        here = f"{at}.check_delete_prefix"
        if not request.check_delete:
            raise InvalidField(here, "needs check_delete")
        if not prefix.endswith("/"):
            raise InvalidField(here, f"{shown(prefix)} must end in '/'")
        check_clean_path(prefix[:-1], here, 1, 512)


def _check_addressing(
    request: pb.ReadRequest | pb.AppendRequest | pb.FragmentsRequest, at: str
) -> None:
    if request.HasField("header"):
        check_header(request.header, f"{at}.header")
    check_journal_name(request.journal, f"{at}.journal")
