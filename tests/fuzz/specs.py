"""Spec YAML. What is accepted must print as YAML that asks for the same."""

import re
from functools import partial

from gazette.protocol import broker_pb2 as pb
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol import journal_yaml, shard_yaml
from tests.fuzz.target import Refusal, Target, words

JOURNALS = """\
name: shop/
replication: 3
flags: O_RDWR
max_append_rate: 1.5MB
labels: [&team {name: team, value: ads}, {<<: *team, name: owner}]
fragment:
  length: 64MiB
  compression_codec: gzip
  stores: ["s3://bucket/live/?endpoint=http://127.0.0.1:1"]
  refresh_interval: 2m
  path_postfix_template: 'a/{{ .Spool.Begin }}'
children:
- name: shop/a # Why.
  suspend: {level: partial, offset: 0x10}
- {name: shop/b/c, fragment: {retention: 7d, stores: []}, revision: 4}
- {name: shop/gone, delete: yes, revision: -1}
"""
SHARDS = """\
common: &common
  recovery_log_prefix: recovery/totals
  hint_prefix: /hints
  hint_backups: 1
  max_txn_duration: 1s
shards:
- id: totals-000
  sources: [{journal: clicks/a, min_offset: 4096}]
  labels: [{name: team, value: ads}]
- {<<: *common, id: totals-001, hot_standbys: 2, disable: true, revision: 7}
- {id: gone, delete: true, revision: -1}
"""


def check(module, entry, data):
    with Refusal() as refused:
        changes = module.changes_from_yaml(data, "specs.yaml")
    if refused:
        assert re.match(r"specs\.yaml:", str(refused.error)), refused.error
        return False
    if upserts := [change for change in changes if not change.delete]:
        listed = [entry(spec=c.upsert, mod_revision=c.expect_mod_revision) for c in upserts]
        assert module.changes_from_yaml(module.listing_to_yaml(listed).encode(), "list") == upserts
    return True


def seeds(text):
    return [text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")]


WORDS = words(r'<<: &a *a !!str !!int ~ null "\ud800" "\0" "\x85" 9223372036854775807 -1 --- ? |')
TARGETS = [
    Target(
        "journal-yaml",
        partial(check, journal_yaml, pb.ListResponse.Journal),
        partial(seeds, JOURNALS),
        WORDS,
    ),
    Target(
        "shard-yaml",
        partial(check, shard_yaml, cpb.ListResponse.Shard),
        partial(seeds, SHARDS),
        WORDS,
    ),
]
