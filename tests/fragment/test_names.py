import hashlib

import pytest

from gazette.errors import InvalidInput
from gazette.fragment.names import Fragment, parse_path
from gazette.protocol import broker_pb2 as pb

SUM = hashlib.sha1(b"hello\n").digest()
HEX = SUM.hex()


def test_a_name_holds_the_range_the_sum_and_the_codec():
    fragment = Fragment("a/bc", 255, 261, SUM, pb.GZIP, postfix="day=1")
    assert fragment.path == f"a/bc/day=1/00000000000000ff-0000000000000105-{HEX}.gz"
    assert parse_path("a/bc", fragment.path.removeprefix("a/bc/")) == fragment
    assert fragment.to_proto().sum.part3 == int(HEX[32:], 16)
    assert Fragment.from_proto(fragment.to_proto()) == fragment


def test_another_spelling_is_kept_so_that_the_file_can_be_opened():
    name = f"FF-105-{HEX}.GZIP"
    fragment = parse_path("a/bc", name)
    assert (fragment.begin, fragment.codec, fragment.path) == (255, pb.GZIP, f"a/bc/{name}")


@pytest.mark.parametrize(
    "path",
    ["notes.txt", f"0-1-{HEX}.bz", f"2-1-{HEX}.gz", f"0-{'f' * 16}-{HEX}", f"a b/0-1-{HEX}.gz"],
)
def test_other_files_are_refused_by_name(path):
    with pytest.raises(InvalidInput, match=path):
        parse_path("a/bc", path)
