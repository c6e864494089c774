import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.errors import InvalidInput
from gazette.protocol.durations import (
    format_duration,
    format_nanos,
    from_seconds,
    parse_duration,
    parse_nanos,
    to_seconds,
)


@pytest.mark.parametrize(
    ("text", "seconds", "printed"),
    [
        ("0", 0, "0s"),
        ("10s", 10, "10s"),
        ("1500ms", 1.5, "1.5s"),
        ("100ms", 0.1, "100ms"),
        ("1500ns", 1.5e-6, "1.5\N{MICRO SIGN}s"),
        ("1.5h", 5400, "1h30m0s"),
        ("-1m30s", -90, "-1m30s"),
        ("7d", 604800, "168h0m0s"),
    ],
)
def test_reads_and_prints_as_go_does(text, seconds, printed):
    assert parse_duration(text) == seconds
    assert format_duration(seconds) == printed
    assert to_seconds(from_seconds(seconds)) == seconds


@pytest.mark.parametrize("text", ["", "10", "s", "1 h", "1w", "1h-5m", "1e3s", "9999999999h"])
def test_refuses_what_is_no_duration(text):
    with pytest.raises(InvalidInput, match="duration"):
        parse_duration(text)


@given(st.integers(-(2**63) + 1, 2**63 - 1))
def test_printing_loses_no_nanosecond(nanos):
    assert parse_nanos(format_nanos(nanos)) == nanos
