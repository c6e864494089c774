import pytest

from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set, subtract, union, value_of, values_of, with_label
from gazette.protocol.routes import empty_route, routes_equivalent
from gazette.protocol.selectors import format_selector, matches, parse_selector, rewrite_prefix


def test_a_label_set_is_sorted_by_bytes_without_duplicates():
    labels = label_set({"éa": "1", "zz": ["b", "a", "b"], "Zz": ""})
    assert [label.name for label in labels.labels] == ["Zz", "zz", "zz", "éa"]
    assert values_of(labels, "zz") == ["a", "b"]
    assert (value_of(labels, "zz"), value_of(labels, "absent")) == ("a", "")


def test_union_replaces_a_name_wholesale():
    old = label_set({"aa": ["1", "2"], "bb": "1"})
    assert union(label_set({"aa": "3"}), old) == label_set({"aa": "3", "bb": "1"})
    assert with_label(old, "bb", "2") == label_set({"aa": ["1", "2"], "bb": "2"})
    assert value_of(old, "bb") == "1"


def test_subtract_drops_a_name_only_if_all_its_values_agree():
    labels = label_set({"aa": ["1", "2"], "bb": "1"})
    assert subtract(labels, label_set({"aa": "1", "bb": "1"})) == label_set({"aa": ["1", "2"]})


@pytest.mark.parametrize(
    ("text", "selected"),
    [
        ("", True),
        ("team", True),
        ("team=ads, tier in (hot,warm)", True),
        ("team=ad", False),
        ("team:prefix=ad", True),
        ("team=ads,region", False),
        ("tier!=cold", False),
        ("tier notin (warm), !region", True),
        ("!team", False),
    ],
)
def test_a_selector_needs_each_included_name_and_nothing_excluded(text, selected):
    selector = parse_selector(text)
    assert matches(selector, label_set({"team": "ads", "tier": ["cold", "hot"]})) == selected
    assert parse_selector(format_selector(selector)) == selector


def test_a_bad_selector_shows_where_reading_stopped():
    with pytest.raises(InvalidInput, match="cannot read ' tier > 3'"):
        parse_selector("team=ads, tier > 3")


def test_prefix_becomes_a_prefix_of_the_name():
    selector = rewrite_prefix(parse_selector("prefix=shop/,owner,prefix!=shop/old/"))
    assert format_selector(selector) == "name:prefix=shop/,owner,name:prefix!=shop/old/"


def test_routes_are_equivalent_whatever_their_endpoints():
    members = [pb.ProcessSpec.ID(zone="a", suffix="first")]
    route = pb.Route(members=members)
    assert routes_equivalent(route, pb.Route(members=members, endpoints=["http://first"]))
    assert not routes_equivalent(route, pb.Route(members=members, primary=-1))
    assert not routes_equivalent(empty_route(), pb.Route(members=members, primary=-1))
