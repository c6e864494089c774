"""Where an application's keys lie in etcd. A reset deletes all that are named here."""

ROOTS = "/gazette/consumers/"
OUTPUTS = "/gazette/outputs-v1/"

# Under its root, beside the allocator's keys and the record of its sources.
BACKFILL = "backfill-v1"
ERASING = "erasing-v1"
LOOKUPS = "lookups-v1"
SHARD_COUNT = "shard-count-v1"
SOURCE_TOPIC = "source-topic-v1"

# An empty file in a sink's recovery log, and so in its hints, from the first commit on.
SINK_MARKER = "/sink-has-committed"


def etcd_root(name: str) -> str:
    return ROOTS + name


def name_in(root: str) -> str:
    return root.rpartition("/")[2]


def hints_stem(name: str) -> str:
    return f"/gazette/hints/{name}"


def deaths_stem(name: str) -> str:
    return f"/gazette/deaths-v1/{name}"


def losses_stem(name: str) -> str:
    return f"/gazette/losses-v1/{name}"


def prefixes_of(name: str) -> list[str]:
    return [f"{stem(name)}/" for stem in (hints_stem, deaths_stem, losses_stem, etcd_root)]
