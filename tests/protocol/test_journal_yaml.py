import json

import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import from_seconds, to_seconds
from gazette.protocol.journal_yaml import changes_from_yaml, listing_to_yaml
from gazette.protocol.labels import label_set
from gazette.protocol.yaml_source import MAX_BYTES
from tests.support.vectors import vector_path

SHOP = """\
name: shop/
replication: 2
labels:
- {name: content-type, value: text/csv}
- {name: tag, value: a}
- {name: tag, value: b}
fragment:
  length: 67108864
  compression_codec: GZIP
  stores: ["s3://shop/live/"]
  refresh_interval: 5m
  retention: 168h
children:
- name: shop/orders
  replication: 0
- name: shop/returns
  labels: [{name: tag, value: 007}]
  fragment: {stores: []}
  revision: 12
"""


def parse(text):
    return changes_from_yaml(text, "shop.yaml")


def go_listing(name):
    return ParseDict(json.loads(vector_path(f"gazctl/{name}.json").read_text()), pb.ListResponse())


def test_reads_the_specs_that_go_reads():
    changes = parse(vector_path("gazctl/journals.yaml").read_bytes())
    assert [change.upsert for change in changes] == [j.spec for j in go_listing("list").journals]


@pytest.mark.parametrize("name", ["list", "list-pears"])
def test_prints_the_tree_that_go_prints(name):
    expected = vector_path(f"gazctl/{name}.yaml").read_text()
    assert listing_to_yaml(go_listing(name).journals) == expected


def test_children_inherit_what_they_leave_out_or_zero():
    orders, returns = parse(SHOP)
    assert orders.upsert.replication == 2
    assert orders.upsert.fragment.stores == ["s3://shop/live/"]
    assert to_seconds(orders.upsert.fragment.retention) == 168 * 3600
    assert orders.expect_mod_revision == 0
    assert returns.upsert.labels == label_set({"content-type": "text/csv", "tag": "007"})
    assert returns.upsert.fragment.stores == []
    assert returns.expect_mod_revision == 12


def test_delete_is_inherited_unless_stated_but_suspend_never_is():
    text = "delete: true\nsuspend: {level: full}\n" + SHOP.replace("replication: 0", "delete: no")
    kept, deleted = parse(text)
    assert kept.upsert.name == "shop/orders" and not kept.upsert.HasField("suspend")
    assert deleted == pb.ApplyRequest.Change(delete="shop/returns", expect_mod_revision=12)


def swapped(first, second):
    return SHOP.replace(first + second, second + first)


@pytest.mark.parametrize(
    "variant",
    [
        b"\xef\xbb\xbf" + SHOP.encode(),
        SHOP.encode("utf-16"),
        SHOP.replace("\n", "\r\n").encode(),
        "---\n# Our shop.\n\n" + SHOP + "\n\n",
        SHOP.replace("GZIP", "gZip"),
        SHOP.replace("67108864", "64MiB"),
        SHOP.replace("168h", "7d").replace("5m", "300000000000"),
        SHOP.replace("length: 67108864", "<<: &base {length: 67108864, retention: 1h}"),
        swapped("- {name: tag, value: a}\n", "- {name: tag, value: b}\n"),
        swapped("- {name: content-type, value: text/csv}\n", "- {name: tag, value: a}\n"),
        SHOP.replace("- name: shop/orders\n  replication: 0\n", "") + "- name: shop/orders\n",
    ],
    ids=range(11),
)
def test_a_file_as_people_type_it_equals_a_clean_one(variant):
    assert variant != SHOP
    assert parse(variant) == parse(SHOP)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replication: 2", "replicaton: 2", ":2: unknown field 'replicaton'; did you mean replica"),
        ("replication: 2", "replication: 9", ":2: replication: must be from 1 to 5, not 9"),
        ("replication: 2", "replication: two", ":2: replication: must be a whole number"),
        ("replication: 2", "replication: 99999999999", ":2: replication: '99999999999' is too"),
        ("GZIP", "gzp", ":9: fragment.compression_codec: 'gzp' is not known; did you mean GZIP?"),
        ("5m", "soon", ":11: fragment.refresh_interval: 'soon' is not a duration"),
        ("5m", "5", ":11: fragment.refresh_interval: must be from 1s to 24h, not 5ns"),
        ("live/", "live", ":10: fragment.stores: the path of 's3://shop/live' must end in '/'"),
        ('["s3://shop/live/"]', "s3://shop/", ":10: fragment.stores: must be a list"),
        ("  length: 67108864\n", "", ":13: fragment.length: is missing for shop/orders"),
        ("  retention", "  length", ":12: fragment: length is given twice"),
        ("value: b", "value: b c", ":6: labels.value: 'b c' holds ' '"),
        ("name: tag, value: b", "name: tag", ":4: labels: 'tag' has both an empty value"),
        ("shop/orders", "orders", ":14: name: a child needs its full name"),
        ("shop/orders", "shop/../x", ":14: name: 'shop/../x' must not"),
        ("shop/orders", "shop/returns", ":16: name: shop/returns is already listed on line 14"),
        ("shop/orders", "shop/orders/", ":14: name: a journal needs a name"),
        ("name: shop/\n", "name: shop\n", ":1: name: 'shop' has children"),
        ("replication: 2", "revision: 2", ":2: revision: belongs on each journal"),
        ("replication: 0", "delete: true", ":14: revision: is missing for shop/orders"),
        ("  length", "\tlength", ":8: not valid YAML"),
        ("children:", "---\nchildren:", ":13: not valid YAML"),
    ],
)
def test_an_error_gives_file_line_and_field(old, new, message):
    with pytest.raises(InvalidInput) as raised:
        parse(SHOP.replace(old, new).encode())
    assert str(raised.value).startswith("shop.yaml" + message)


def alias_levels(count, width):
    levels = (f"- &a{i} [{', '.join([f'*a{i - 1}'] * width)}]\n" for i in range(1, count))
    return "- &a0 [x]\n" + "".join(levels)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# nothing\n", "holds no specs"),
        (b"name: a\nvalue: \xff\n", ":2: not UTF-8"),
        (b"name: \x00", "not valid YAML"),
        (b"just text", "must be a mapping"),
        (b" " * (MAX_BYTES + 1), "is over 16 MiB"),
        (b"[" * 200 + b"]" * 200, "too large"),
        (b"&loop {children: [*loop]}", "too large"),
        (alias_levels(30, 9), "too large"),
        (alias_levels(200, 1), "too large"),
    ],
    ids=range(9),
)
def test_refuses_a_file_that_is_no_spec_or_is_unbounded(content, message):
    with pytest.raises(InvalidInput, match=message):
        parse(content)


specs = st.builds(
    pb.JournalSpec,
    name=st.lists(st.sampled_from(["aaaa", "aaaa-b", "true"]), min_size=1, max_size=3).map(
        "/".join
    ),
    replication=st.integers(1, 2),
    labels=st.dictionaries(
        st.sampled_from(["k1", "k2"]), st.sampled_from(["", "null", "=", "1.0", ("x", "y")])
    ).map(label_set),
    fragment=st.builds(
        pb.JournalSpec.Fragment,
        length=st.just(1024),
        compression_codec=st.sampled_from([pb.NONE, pb.GZIP]),
        stores=st.sampled_from([[], ["file:///"]]),
        refresh_interval=st.sampled_from([1.5, 60]).map(from_seconds),
        path_postfix_template=st.sampled_from(["", "{{ .Spool.Begin }}"]),
    ),
    flags=st.sampled_from([0, 1]),
    suspend=st.sampled_from([None, pb.JournalSpec.Suspend(level=1, offset=7)]),
)


@settings(max_examples=40)
@given(st.lists(specs, min_size=1, max_size=6, unique_by=lambda spec: spec.name))
def test_a_listing_applies_as_the_same_specs(listed):
    text = listing_to_yaml(pb.ListResponse.Journal(spec=spec, mod_revision=5) for spec in listed)
    assert parse(text) == [
        pb.ApplyRequest.Change(upsert=spec, expect_mod_revision=5)
        for spec in sorted(listed, key=lambda spec: spec.name)
    ]
