import pytest

from gazette.consumer.ownership.load import LoadMeter
from tests.consumer.ownership.helpers import CLICKS, Click


def run(users, busy_share):
    now = [0.0]
    meter = LoadMeter({"j": CLICKS}, lambda: now[0])
    data = CLICKS.framing.encode_all([Click(user) for user in users])
    frames = CLICKS.framing.splitter("j", 0).push(data)
    for _ in range(100):
        meter.set_busy(1)
        meter.sample(frames)
        now[0] += 0.2 * busy_share
        meter.set_busy(0)
        now[0] += 0.2 * (1 - busy_share)
    return meter, now


def test_a_shard_with_time_to_spare_is_not_remarked_on():
    load = run(["ann"] * 30, 0.3)[0].load
    assert load.busy == pytest.approx(0.3, abs=0.03)
    assert (load.saturated, load.hot_key, load.remark) == (False, None, "")


def test_a_split_is_advised_where_many_keys_saturate_it():
    load = run([str(n) for n in range(30)], 1)[0].load
    assert (load.saturated, load.hot_key) == (True, None)
    assert "gazctl shards split" in load.remark


def test_a_hot_key_is_named_until_the_load_has_gone():
    meter, now = run(["ann", "ann", "bob", "ann"] * 8, 1)
    assert "the key 'ann' has 75% of its messages" in meter.load.remark
    meter.set_busy(0.5)  # Then its commit is held up.
    now[0] += 10
    assert (meter.load.saturated, meter.load.hot_key) == (False, None)
