import pytest

from gazette.broker.append.rules import is_roll_due
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

SPEC = pb.JournalSpec.Fragment(
    length=1024, compression_codec=pb.GZIP, flush_interval={"seconds": 60}
)


@pytest.mark.parametrize(
    ("begin", "end", "codec", "now", "is_due"),
    [
        pytest.param(10, 10, pb.NONE, 61, True, id="empty, to adopt the codec"),
        pytest.param(10, 10, pb.GZIP, 999, False, id="empty"),
        pytest.param(10, 20, pb.NONE, 119, False, id="another codec"),
        pytest.param(0, 10, pb.GZIP, 61, True, id="the first write"),
        pytest.param(10, 1034, pb.GZIP, 61, False, id="at its length"),
        pytest.param(10, 1035, pb.GZIP, 61, True, id="past its length"),
        pytest.param(10, 20, pb.GZIP, 120, True, id="in the next interval"),
    ],
)
def test_when_a_spool_rolls(begin, end, codec, now, is_due):
    fragment = Fragment("a/bc", begin, end, codec=codec)
    assert is_roll_due(fragment, SPEC, index_begin=0, first_commit_time=61, now=now) == is_due
