from gazette.consumer.replica.health import LagClock


def test_lag_counts_from_when_the_oldest_uncommitted_input_was_seen():
    clock = LagClock()
    clock.observe(100, {"a": 0, "b": 0}, {"a": 10}, None)
    clock.observe(103, {"a": 0, "b": 0}, {"a": 20, "b": 5}, None)
    assert clock.seconds(105) == 5
    clock.observe(106, {"a": 10, "b": 0}, {"a": 20, "b": 5}, None)
    assert clock.seconds(107) == 4
    clock.observe(108, {"a": 20, "b": 5}, {"a": 20, "b": 5}, None)
    assert clock.seconds(200) == 0


def test_a_backlog_from_before_the_start_is_dated_by_its_messages():
    clock = LagClock()
    clock.observe(1000, {"a": 0}, {"a": 90}, 400)
    clock.observe(1001, {"a": 30}, {"a": 90}, 600)
    assert clock.seconds(1001) == 401
    clock.observe(1002, {"a": 60}, {"a": 90}, None)  # Between two transactions.
    assert clock.seconds(1002) == 402


def test_a_slow_producers_clock_gives_no_lag_to_a_shard_that_keeps_up():
    clock = LagClock()
    for step in range(3):
        clock.observe(1000 + step, {"a": step}, {"a": step + 1}, 7)
        assert clock.seconds(1000 + step) == 0


def test_a_shard_that_reads_nothing_lags_from_then_on():
    clock = LagClock()
    for now in (50, 60):
        clock.set_reading(now, False)
    assert clock.seconds(80) == 30
    clock.set_reading(81, True)
    assert clock.seconds(82) == 0


def test_a_long_backlog_is_never_made_younger():
    clock = LagClock()
    for second in range(1, 2001):
        clock.observe(second, {"a": 0}, {"a": second}, None)
    for offset in range(0, 2000, 97):
        clock.observe(2000, {"a": offset}, {"a": 2000}, None)
        assert clock.seconds(2000) >= 2000 - (offset + 1)
