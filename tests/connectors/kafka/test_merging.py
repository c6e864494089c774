"""The merge of partitions, against any way in which Kafka may hand their records over."""

from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from gazette.connectors.kafka.merging import Merge

NOW = 1000


@dataclass(frozen=True)
class Record:
    number: int
    index: int
    at: int

    def partition(self):
        return self.number

    def offset(self):
        return self.index

    def timestamp(self):
        return 1, self.at

    def __len__(self):
        return 0


def merged(times, data):
    """Each partition ends in a marker. Its end must never be given before its records."""
    unread = {n: [Record(n, i, at) for i, at in enumerate(each)] for n, each in enumerate(times)}
    merge, taken, ended = Merge(), [], set()
    while unread or merge.is_ready:
        if unread:
            number = data.draw(st.sampled_from(sorted(unread)))
            count = data.draw(st.integers(1, 5))
            run, unread[number] = unread[number][:count], unread[number][count:]
            ends = {} if unread[number] else {number: len(times[number]) + 1}
            if ends:
                del unread[number]
            merge.add(run, ends, NOW)
            merge.release(list(unread))
        records, ends = merge.take(data.draw(st.integers(1, 5)))
        taken += records
        for number in ends:
            assert [r.at for r in taken if r.number == number] == times[number]
            ended.add(number)
    assert len(ended) == len(times)
    return taken


TIMES = st.lists(st.lists(st.integers(-1, 20), max_size=12), min_size=2, max_size=4)


@given(TIMES, st.data())
def test_partitions_that_are_in_order_give_one_order(times, data):
    taken = merged([sorted(each) for each in times], data)
    assert [record.at for record in taken] == sorted(at for each in times for at in each)


@given(TIMES, st.data())
def test_each_partition_keeps_its_order_whatever_its_times(times, data):
    taken = merged(times, data)
    for number, each in enumerate(times):
        assert [r.index for r in taken if r.number == number] == list(range(len(each)))


def test_a_record_from_the_future_does_not_wait_for_its_time():
    merge = Merge()
    merge.add([Record(0, 0, NOW * 1000)], {}, NOW)
    merge.add([Record(1, 0, NOW + 1)], {}, NOW + 1)
    merge.release([0, 1])
    assert merge.take(5)[0] == [Record(0, 0, NOW * 1000)]
