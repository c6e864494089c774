"""How keys spread over an application's shards, and which changes to that strand state. No I/O."""

from collections.abc import Mapping

import msgspec

from gazette.consumer.setup.wiring import Wiring


class Partitioning(msgspec.Struct, frozen=True):
    partitions: int
    mapping: str
    key: str | None
    """The field's name. A function cannot be compared with another, so it is None."""
    selector: bool = False


def partitioning_of(wiring: Wiring) -> dict[str, Partitioning]:
    return {
        topic.name: Partitioning(
            len(journals),
            topic.mapping,
            _name_of(topic.key),
            topic.selector is not None,
        )
        for topic, journals in wiring.matches.items()
    }


def _name_of(key: object) -> str | None:
    return ",".join(key) if isinstance(key, tuple) else key if isinstance(key, str) else None


def moved_keys(before: Mapping[str, Partitioning], now: Mapping[str, Partitioning]) -> str | None:
    """Why state kept under `before` would be in the wrong shards, and the ways on; or None."""
    pairs = [(name, name) for name in now if name in before]
    pairs = pairs or [(old, new) for old in before for new in now]
    changes = [_change(old, before[old], new, now[new]) for old, new in pairs]
    # Sources that are all new may each stand for any old one, so one that fits is enough.
    if not any(changes) or (before.keys().isdisjoint(now) and not all(changes)):
        return None
    return (
        f"{next(filter(None, changes))}, so keys would go to shards that lack their state. Go "
        "back to the sources as they were; or give the application a new name, which builds its "
        "state afresh; or have another application copy the new topic into the old one"
    )


def moved_ranges(
    before: Mapping[str, Partitioning], now: Mapping[str, Partitioning], *, has_state: bool
) -> str | None:
    """As `moved_keys`, for the shards that share a partition by ranges of its keys.

    They change code at different offsets. So even without state, some of the messages in between
    would be taken by two of them, and some by none.
    """
    pairs = [(name, name) for name in now if name in before]
    pairs = pairs or [(old, new) for old in before for new in now if has_state]
    changes = [_key_change(before[old], new, now[new]) for old, new in pairs]
    if not any(changes) or (before.keys().isdisjoint(now) and not all(changes)):
        return None
    return (
        f"{next(filter(None, changes))}, so messages would go to the wrong halves. Go back to the "
        "key as it was, or give the application a new name"
    )


def _key_change(old: Partitioning, name: str, new: Partitioning) -> str | None:
    if old.mapping == "random":
        return None if new.mapping == "random" else f"it was split by offset, but {name} has a key"
    if new.mapping == "random":
        return f"it was split by key, but {name} has none"
    if old.key and new.key and old.key != new.key:
        return (
            f"it was split by the key {old.key!r}, but {name} is keyed by {new.key!r} (if the "
            "field was only renamed, give key= as a function)"
        )
    return None


def _change(old_name: str, old: Partitioning, name: str, new: Partitioning) -> str | None:
    was_by_key = old.mapping != "random" or (old.partitions == 1 and new.mapping != "random")
    if not was_by_key or old.partitions == new.partitions == 1:
        return None
    subject = f"its state was built from {old_name}"
    # One selector's journals may come and go. Dealing keeps each with its shard.
    if old.partitions != new.partitions and not (new.selector and name == old_name):
        return f"{subject} with {old.partitions} partitions, but {name} has {new.partitions}"
    if "random" not in (old.mapping, new.mapping) and old.mapping != new.mapping:
        return f"{subject} with the {old.mapping} mapping, but {name} has {new.mapping}"
    if old.key and new.key and old.key != new.key:
        return (
            f"{subject} keyed by {old.key!r}, but {name} is keyed by {new.key!r} (if the field "
            "was only renamed, give key= as a function)"
        )
    return None
