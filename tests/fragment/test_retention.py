import pytest

from gazette.fragment.names import Fragment
from gazette.fragment.retention import expired
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CONTENT_TYPE, JSON_LINES, RECOVERY_LOG, label_set

OLD = Fragment("a/bc", 0, 1, store="file:///", mod_time=900)
LAST = OLD._replace(begin=1, end=2)
FRAGMENTS = [OLD, OLD._replace(mod_time=901), LAST, Fragment("a/bc", 2, 3)]


def spec(seconds, content_type=JSON_LINES):
    labels = label_set({CONTENT_TYPE: content_type})
    return pb.JournalSpec(labels=labels, fragment={"retention": {"seconds": seconds}})


def test_only_persisted_fragments_of_the_full_age_expire():
    assert expired(spec(100), FRAGMENTS, 1000) == [OLD]
    assert expired(spec(100), [f.to_proto() for f in FRAGMENTS], 1000) == [OLD.to_proto()]


@pytest.mark.parametrize(("offset", "gone"), [(1, [OLD]), (2, [OLD, LAST]), (3, [OLD, LAST])])
def test_the_last_stored_fragment_expires_only_once_the_spec_records_its_end(offset, gone):
    suspended = spec(100)
    suspended.suspend.offset = offset
    assert expired(suspended, FRAGMENTS, 1000) == gone


@pytest.mark.parametrize("kept", [spec(0), spec(-1), spec(100, RECOVERY_LOG)])
def test_nothing_expires_without_a_retention_or_in_a_recovery_log(kept):
    assert expired(kept, FRAGMENTS, 1000) == []
