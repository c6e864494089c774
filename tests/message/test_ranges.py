import datetime
import uuid
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.errors import InvalidInput
from gazette.message.keys import key_bytes
from gazette.message.mappings import fnv1a
from gazette.message.ranges import WHOLE, KeyRange, key_hash, key_hashes

SCALARS = st.text() | st.binary() | st.integers() | st.uuids() | st.dates()


def test_the_hash_never_changes():
    # CRC-32's check value, 0xCBF43926, times 0x9E3779B1.
    assert key_hash(b"123456789") == 0xCBF43926 * 0x9E3779B1 % 2**32
    assert key_hash(b"") == 0


@given(SCALARS | st.tuples(SCALARS, SCALARS), st.integers(1, 9))
def test_each_key_is_in_one_part(key, count):
    parts, hashes = WHOLE.parts(count), key_hashes([key_bytes(key)])
    owners = [part.owns(key) for part in parts]
    assert sum(owners) == 1
    assert [part.holds(key_bytes(key)) for part in parts] == owners
    assert [part.mask(hashes)[0] for part in parts] == owners


@pytest.mark.parametrize("partitions", [2, 3, 16])
@pytest.mark.parametrize(
    "spell", [int, "user-{:06}".format, lambda n: uuid.UUID(int=n), datetime.date.fromordinal]
)
def test_a_partitions_keys_spread_evenly(partitions, spell):
    keys = [key_bytes(spell(n)) for n in range(1, 2000 * partitions)]
    sizes = Counter(key_hash(key) >> 30 for key in keys if fnv1a(key) % partitions == 0)
    assert min(sizes[quarter] for quarter in range(4)) > 0.2 * sizes.total()


def test_text_and_ids():
    lower, upper = WHOLE.parts(2)
    assert (str(lower), str(upper)) == ("00000000-7fffffff", "80000000-ffffffff")
    assert KeyRange.parse(str(upper)) == upper
    assert (lower.shard_id("a-000"), upper.shard_id("a-000")) == ("a-000", "a-000.80000000")
    assert lower.root_of("a-000") == upper.root_of("a-000.80000000") == "a-000"


@pytest.mark.parametrize("text", ["", "0-f", "80000000-7fffffff", "00000000-FFFFFFFF"])
def test_other_text_is_refused(text):
    with pytest.raises(InvalidInput, match="range"):
        KeyRange.parse(text)
