import pytest

from gazette.errors import InvalidInput
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.shard_yaml import changes_from_yaml, listing_to_yaml

CLEAN = """\
common:
  recovery_log_prefix: shop/logs
  hint_prefix: /shop/hints
  max_txn_duration: 750ms
  labels:
  - name: team
    value: ads
shards:
- id: totals-0
  sources:
  - journal: shop/orders/p0
    min_offset: 12
  - journal: shop/refunds/p0
  min_txn_duration: 24h0m0s
  hot_standbys: 2
  revision: 7
- id: totals-1
  disable: true
  labels:
  - name: tier
    value: "1"
  ring_buffer_size: 4294967295
  revision: 7
"""
TYPED = """\
\ufeff# As someone typed it.
shards:
  - {id: totals-1, labels: [{value: 1, name: tier}], disable: Yes, hot_standbys: 0,
     ring_buffer_size: 4_294_967_295, revision: &seen 7, comment: parked}

  - revision: *seen
    sources: [{journal: shop/refunds/p0}, {journal: shop/orders/p0, min_offset: 12}]
    id: totals-0  # the busy one
    min_txn_duration: 1d
    hot_standbys: 2
common:
  <<: {hint_prefix: /shop/hints, recovery_log_prefix: shop/logs}
  max_txn_duration: 0.75s
  labels: [{name: team, value: ads}]
""".replace("\n", "\r\n")


def test_a_listing_of_what_was_applied_is_the_same_document():
    changes = changes_from_yaml(CLEAN, "s.yaml")
    assert changes[1].upsert.max_txn_duration.nanos == 750_000_000
    assert [label.name for label in changes[1].upsert.labels.labels] == ["team", "tier"]
    listed = [cpb.ListResponse.Shard(spec=change.upsert, mod_revision=7) for change in changes]
    assert listing_to_yaml(reversed(listed)) == CLEAN


def test_a_typed_file_means_the_same_as_a_clean_one():
    assert changes_from_yaml(TYPED.encode(), "s.yaml") == changes_from_yaml(CLEAN, "s.yaml")


def test_a_shards_own_values_win():
    text = CLEAN.replace("name: tier", "name: team").replace("disable: true", "hint_prefix: /mine")
    spec = changes_from_yaml(text, "s.yaml")[1].upsert
    assert (spec.hint_prefix, [label.value for label in spec.labels.labels]) == ("/mine", ["1"])


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("hot_standbys: 2", "hot_standby: 2", "15: unknown field .* did you mean hot_standbys"),
        ("hot_standbys: 2", "hot_standbys: -1", "15: hot_standbys: must not be negative"),
        ("4294967295", "4294967296", "22: ring_buffer_size: .* too large"),
        ("750ms", "soon", "4: common.max_txn_duration: 'soon' is not a duration"),
        ("  max_txn_duration: 750ms\n", "", "8: max_txn_duration: is missing for totals-0; set"),
        ("/shop/hints", "hints", r"3: common.hint_prefix: .* \(shard totals-0\)"),
        ("shop/refunds/p0", "shop/orders/p0", "13: sources: shop/orders/p0 is listed twice"),
        ("min_offset: 12", "min_offset: -1", "11: sources.min_offset: "),
        ("id: totals-1", "id: totals-0", "17: id: totals-0 is already listed on line 9"),
        ("id: totals-1", "id: t", "17: id: "),
        ("id: totals-1", "comment: x", "17: shards: a shard needs an id"),
        ("name: tier", "name: id", "20: labels: "),
        ("shards:", "  revision: 1\nshards:", "8: common: unknown field 'revision'"),
        (CLEAN, "shards: [{id: gone, delete: true}]", "1: revision: is missing for gone"),
        (CLEAN, "shards: [{id: '', delete: true, revision: 1}]", "1: id: "),
        ("  hint_prefix", "\thint_prefix", "3: not valid YAML: indent with spaces"),
        ("log_prefix: ", "log_prefix:\u00a0", "2: not valid YAML: .* no-break space"),
        ("common:", "```yaml\ncommon:", "1: not valid YAML: remove the ```"),
        (CLEAN, "common: {}", "1: lists no shards"),
    ],
    ids=lambda text: text[:20],
)
def test_an_error_gives_the_file_line_and_field(old, new, error):
    with pytest.raises(InvalidInput, match=f"^s.yaml:{error}"):
        changes_from_yaml(CLEAN.replace(old, new), "s.yaml")
