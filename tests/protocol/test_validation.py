import pytest
from google.protobuf import text_format

from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.validation import (
    InvalidField,
    is_clean_path,
    strip_meta,
    validate,
    validate_journal_name,
)

HEADER = "header {route {primary: -1} etcd {cluster_id: 1 member_id: 1 revision: 1 raft_term: 1}}"
FRAGMENT = "{journal: 'shop/a' begin: 5 end: 9 compression_codec: NONE}"
MEMBER = "{zone: 'a' suffix: 'first'}"
PROCESS = f"process_spec {{id {MEMBER} endpoint: 'http://first:80'}}"
JOURNAL = (
    "name: 'shop/a' replication: 1"
    " fragment {length: 1024 compression_codec: GZIP refresh_interval {seconds: 1}}"
)
SHARD = "id: 'totals' max_txn_duration {seconds: 1} sources {journal: 'shop/b;x'}"

VALID = {
    pb.JournalSpec: JOURNAL,
    pb.BrokerSpec: PROCESS,
    pb.Route: f"members {MEMBER}",
    pb.Fragment: FRAGMENT[1:-1],
    pb.ReadRequest: "journal: 'shop/a;meta' offset: 7",
    pb.AppendRequest: "",
    pb.ReplicateRequest: f"proposal {FRAGMENT}",
    pb.ListRequest: "",
    pb.ApplyRequest: f"changes {{upsert {{{JOURNAL}}}}}",
    pb.FragmentsRequest: "journal: 'shop/a' begin_mod_time: 5",
    pb.FragmentStoreHealthRequest: "fragment_store: 'azure-ad://tenant/account/box/'",
    pb.ReadResponse: f"offset: 5 write_head: 9 fragment {FRAGMENT}",
    pb.AppendResponse: f"status: JOURNAL_NOT_FOUND {HEADER}",
    pb.ReplicateResponse: "",
    pb.ListResponse: HEADER,
    pb.FragmentsResponse: f"{HEADER} fragments {{spec {FRAGMENT}}}",
    cpb.ShardSpec: SHARD,
    cpb.ConsumerSpec: PROCESS,
    cpb.ReplicaStatus: "code: STANDBY",
    cpb.Checkpoint: "sources {key: 'shop/a' value {producers {id: '123456' state {begin: -1}}}}",
    cpb.StatRequest: "shard: 'totals'",
    cpb.ListResponse: HEADER,
    cpb.ApplyRequest: f"changes {{upsert {{{SHARD}}} primary_hints {{}}}}",
    cpb.UnassignRequest: "shards: 'totals'",
}


def labels(*pairs):
    return "labels {" + " ".join(f"labels {{name: '{n}' value: '{v}'}}" for n, v in pairs) + "}"


BROKEN = [
    (pb.JournalSpec, "name: 'shop/a;meta'", "name"),
    (pb.JournalSpec, "replication: 6", "replication"),
    (pb.JournalSpec, "flags: 3", "flags"),
    (pb.JournalSpec, "suspend {offset: -1}", "suspend.offset"),
    (pb.JournalSpec, labels(("bb", "1"), ("aa", "1")), "labels.labels[1]"),
    (pb.JournalSpec, "labels {labels {name: 'aa' prefix: true}}", "labels.labels[0].prefix"),
    (pb.JournalSpec, labels(("prefix", "a/")), "labels"),
    (pb.JournalSpec, labels(("content-type", "a/b"), ("content-type", "c/d")), "labels"),
    (pb.JournalSpec, labels(("content-type", "a/b/c")), "labels"),
    (pb.JournalSpec, labels(("app.gazette.dev/message-type", "Click")), "labels"),
    (pb.JournalSpec, "fragment {length: 1023}", "fragment.length"),
    (pb.JournalSpec, "fragment {flush_interval {seconds: 59}}", "fragment.flush_interval"),
    (pb.JournalSpec, "fragment {flush_interval {seconds: -1}}", "fragment.flush_interval"),
    (pb.JournalSpec, "fragment {stores: 'file://host/'}", "fragment.stores[0]"),
    (pb.JournalSpec, "fragment {stores: ['gs://a/?k=v', 'ftp://a/']}", "fragment.stores[1]"),
    (pb.JournalSpec, "fragment {stores: 's3:///a/'}", "fragment.stores[0]"),
    (
        pb.JournalSpec,
        "fragment {stores: 'file:///' compression_codec: GZIP_OFFLOAD_DECOMPRESSION}",
        "fragment.compression_codec",
    ),
    (pb.BrokerSpec, "journal_limit: 131073", "journal_limit"),
    (pb.BrokerSpec, "process_spec {id {zone: 'a#b'}}", "process_spec.id.zone"),
    (pb.Route, f"members {MEMBER}", "members[1]"),
    (pb.Route, "primary: 1", "primary"),
    (pb.Route, "endpoints: ['', '']", "endpoints"),
    (pb.Fragment, "end: 4", "end"),
    (pb.Fragment, "path_postfix: 'h=12:00'", "path_postfix"),
    (pb.ReadRequest, "offset: -2", "offset"),
    (pb.ReadRequest, "end_offset: 6", "end_offset"),
    (pb.ReadRequest, "header {route {primary: -1}}", "header.etcd.cluster_id"),
    (pb.AppendRequest, "journal: 'shop/a' content: 'x'", "content"),
    (pb.AppendRequest, "content: 'x' union_registers {}", "union_registers"),
    (pb.AppendRequest, "journal: 'shop/a' suspend: 9", "suspend"),
    (pb.ReplicateRequest, "content: 'x'", "content"),
    (pb.ReplicateRequest, HEADER, "acknowledge"),
    (pb.ReplicateRequest, "deprecated_journal: 'shop/b'", "deprecated_journal"),
    (pb.ListRequest, "selector {include {labels {name: 'prefix' value: 'a'}}}", "selector"),
    (pb.ApplyRequest, "changes {}", "changes[1]"),
    (pb.ApplyRequest, "changes {delete: 'shop/a'}", "changes[1].expect_mod_revision"),
    (pb.FragmentsRequest, "end_mod_time: 4", "end_mod_time"),
    (pb.FragmentsRequest, "signatureTTL {}", "signatureTTL"),
    (
        pb.FragmentStoreHealthRequest,
        "check_delete: true check_delete_prefix: '../a/'",
        "check_delete_prefix",
    ),
    (pb.ReadResponse, "offset: 9", "offset"),
    (pb.ReadResponse, "content: 'x'", "write_head"),
    (pb.AppendResponse, f"status: OK commit {FRAGMENT}", "registers"),
    (pb.ReplicateResponse, "status: PROPOSAL_MISMATCH", "fragment.journal"),
    (pb.ListResponse, f"journals {{spec {{{JOURNAL}}}}}", "journals[0].mod_revision"),
    (pb.FragmentsResponse, "header {route {primary: 0}}", "header.route.primary"),
    (cpb.ShardSpec, "sources {journal: 'shop/a'}", "sources[1].journal"),
    (cpb.ShardSpec, "hint_prefix: '/hints'", "hint_prefix"),
    (cpb.ShardSpec, "recovery_log_prefix: 'logs' hint_prefix: '/hints/'", "hint_prefix"),
    (cpb.ShardSpec, "recovery_log_prefix: 'logs/' hint_prefix: '/hints'", "recovery_log_prefix"),
    (cpb.ShardSpec, "max_txn_duration {seconds: 0}", "max_txn_duration"),
    (cpb.ShardSpec, labels(("id", "x")), "labels"),
    (cpb.ConsumerSpec, "process_spec {endpoint: 'first:80'}", "process_spec.endpoint"),
    (cpb.ReplicaStatus, "code: FAILED", "errors"),
    (cpb.Checkpoint, "ack_intents {key: 'a'}", "ack_intents[a]"),
    (cpb.StatRequest, "read_through {key: 'shop/a' value: -1}", "read_through[shop/a]"),
    (
        cpb.ListResponse,
        f"shards {{spec {{{SHARD}}} mod_revision: 1 route {{members {MEMBER}}}}}",
        "shards[0].status",
    ),
    (
        cpb.ApplyRequest,
        "changes {delete: 'totals' expect_mod_revision: -1 primary_hints {}}",
        "changes[1].primary_hints",
    ),
    (cpb.UnassignRequest, "shards: 'a b c'", "shards[1]"),
]


@pytest.mark.parametrize(("kind", "edit", "path"), BROKEN, ids=[path for *_, path in BROKEN])
def test_an_edit_that_breaks_a_valid_message_is_named_by_its_path(kind, edit, path):
    message = text_format.Parse(VALID[kind], kind())
    validate(message)
    text_format.Merge(edit, message)
    with pytest.raises(InvalidField) as raised:
        validate(message)
    assert raised.value.path == path
    assert str(raised.value).startswith(f"{path}: ")


@pytest.mark.parametrize("name", ["abcd", "雪雪", "dt=2026/a%20b+c", "a..b/.c", "x" * 512])
def test_accepts_journal_names(name):
    validate_journal_name(f"{name};meta/data")
    assert strip_meta(f"{name};meta/data") == name
    assert is_clean_path(name)


@pytest.mark.parametrize("name", ["/abc", "abc/", "a//b", "a/./b", "../abc", "a bc", "abcd\n"])
def test_refuses_names_that_are_not_clean_paths(name):
    assert not is_clean_path(name)
    with pytest.raises(InvalidInput, match="journal name"):
        validate_journal_name(name)


@pytest.mark.parametrize("name", ["", "abc", "é" * 257, "abcd;"])
def test_a_names_length_is_counted_in_bytes(name):
    with pytest.raises(InvalidInput, match="bytes long"):
        validate_journal_name(name)
