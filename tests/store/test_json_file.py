import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import msgspec
import pytest

from gazette.errors import DataError, InvalidInput
from gazette.recoverylog.memory import MemoryLog
from gazette.store import Checkpoint, JSONFileStore
from gazette.store.jsonfile.layout import decode_file, encode_file
from tests.recoverylog.helpers import put
from tests.store.helpers import Primaries, Shard, checkpoint
from tests.support.vectors import vector_path


def test_recovers_the_log_of_a_go_consumer_and_writes_the_same_file(tmp_path):
    lines = vector_path("recoverylog/tally.in.ndjson").read_bytes()
    with Primaries(tmp_path, JSONFileStore) as primaries:
        primaries.log = MemoryLog("recovery/tally")
        primaries.log.append(vector_path("recoverylog/tally.log").read_bytes())
        store = primaries.next()
        by_go = (primaries.shard.directory / "state.json").read_bytes()
        assert store.restore().sources["tally/in"].read_through == len(lines)
        assert store.state == json.loads(by_go.splitlines()[1]) != {}
        store.commit(store.restore())
        primaries.next()
        assert (primaries.shard.directory / "state.json").read_bytes() == by_go


def test_the_file_keeps_every_field_and_its_first_line_overrides_offsets():
    producer = {"id": b"\1\2\3\4\5\6", "state": {"last_ack": 2**64 - 1, "begin": -1}}
    original = Checkpoint(
        sources={"a": {"read_through": 9, "producers": [producer]}, "b": {}},
        ack_intents={"out": b"x\n"},
    )
    content = encode_file(b'"text"', original)
    assert b'"b":{"producers":null}' in content
    assert decode_file(content) == (b'"text"', original)
    assert decode_file(content.replace(b'"a":9', b'"a":12'))[1].sources["a"].read_through == 12


@pytest.mark.parametrize("state", [{1: 2}, {"a": (1, 2)}, {"a": float("nan")}, {"a": object()}])
def test_refuses_a_state_that_would_not_come_back(tmp_path, state):
    store = JSONFileStore(Shard(tmp_path, None))
    store.state = state
    with pytest.raises(InvalidInput, match="its state"):
        store.commit(checkpoint(1))


def test_a_type_brings_it_back_and_the_initial_state_is_not_shared(tmp_path):
    initial = {0: {"zero"}}
    open_store = partial(JSONFileStore, initial=initial, type=dict[int, set[str]])
    with Primaries(tmp_path, open_store) as primaries:
        store = primaries.next()
        store.state[1] = {"line\nbreak", "\u2028"}
        store.commit(checkpoint(1))
        assert primaries.next().state == store.state != initial


def test_an_initial_state_that_cannot_be_decoded_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="pass a type"):
        JSONFileStore(Shard(tmp_path, None), Counter(a=1))


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [("/state.json", b"{}\n", "cannot read"), ("/tables.bin", b"2\n", "has format '2'")],
)
def test_refuses_damaged_and_newer_files(tmp_path, path, content, message):
    with Primaries(tmp_path, JSONFileStore) as primaries:
        primaries.next().commit(checkpoint(1))
        put(primaries.shard.recorder, path, content)
        with pytest.raises(DataError, match=message):
            primaries.next()


class Cart(msgspec.Struct):
    items: list[str]
    total: int = 0


@dataclass
class Shop:
    carts: dict[str, tuple[Cart]] = field(default_factory=dict)
    seen: set[int] = field(default_factory=set)


def test_parts_of_the_state_that_were_kept_still_belong_to_it_after_an_undo(tmp_path):
    with Primaries(tmp_path, partial(JSONFileStore, initial=Shop())) as primaries:
        store = primaries.next()
        shop, cart, message = store.state, Cart(["tea"]), ["not", "ours"]
        carts, seen, items = shop.carts, shop.seen, cart.items
        carts["ann"] = (cart,)
        with suppress(KeyError), store.savepoint():
            seen.add(1)
            items.clear()
            cart.items, cart.total = message, 9
            del carts["ann"]
            store.state = Shop()
            raise KeyError
        seen.add(2)
        items.append("jam")
        cart.total += 1
        carts["bob"] = (Cart([]),)
        store.commit(checkpoint(1))
        expected = Shop({"ann": (Cart(["tea", "jam"], 1),), "bob": (Cart([]),)}, {2})
        assert primaries.next().state == expected
        assert message == ["not", "ours"]
