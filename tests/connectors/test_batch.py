"""Records of JSON that are decoded together."""

import pytest

import gazette
from gazette.connectors.batch import Encoder
from gazette.message.partitions import Partitions


class Keyed(gazette.Message):
    key: str | None = "k"


@pytest.mark.parametrize(
    "bad",
    [
        [b'{"key":"a}', b'{b"}', b"{}{}"],
        [b'{"skipped":"a}', b'{b"}', b"{}{}"],
        [b'{"skipped":[{}', b"{}]}", b"{}{}"],
        [b"{}{}"],
        [b'{"key":1}'],
        [b'{"key":null}'],
        [b'{"skipped":"\xff"}'],
        [b'{"uuid":1}'],
    ],
)
def test_neighbours_neither_mend_a_bad_record_nor_share_its_fate(bad):
    topic = gazette.Topic("keyed", Keyed, key="key", partitions=1)
    encoder = Encoder(Partitions(topic, topic.journal_names()))
    frames, rejected = encoder.encode([b'{"key":"a"}', *bad, b"{}"])
    assert list(frames.values()) == [b'{"key":"a"}\n{}\n']
    assert [each.raw for each in rejected.values()] == bad
