"""Finds likely mistakes in an application. Each could be meant, so it earns only a warning."""

import difflib
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from gazette.consumer.application import Application, why_not_a_shard_count
from gazette.consumer.callbacks import is_async
from gazette.consumer.handlers.life import LIFE_HOOKS, why_not_a_hook
from gazette.consumer.query.definition import queries_of, query_of
from gazette.consumer.setup.wiring import AnyApplication, Wiring
from gazette.consumer.timers.layer import Layer, layers_of
from gazette.message.topic import Topic

_KNOWN = [name for name in vars(Application) if not name.startswith("_")]


def advice_on(wiring: Wiring) -> list[str]:
    application = wiring.application
    layers = layers_of(application)
    return [
        *_misspelt(application),
        *_unused(application),
        *_stray_queries(wiring),
        *stray_layers(wiring, layers),
    ]


def _misspelt(application: type[AnyApplication]) -> Iterator[str]:
    own: dict[str, object] = {}
    for base in reversed(application.__mro__):
        if base is not Application:
            own |= vars(base)
    unset = [name for name in _KNOWN if name not in own]
    for name, value in own.items():
        if name.startswith("_") or name in _KNOWN or query_of(value) or isinstance(value, Layer):
            continue
        for meant in difflib.get_close_matches(name.lower(), unset, 1, cutoff=0.8):
            fits = callable(value) == callable(getattr(Application, meant))
            if fits and (meant == "outputs" or not isinstance(value, Topic)):
                yield f"Gazette ignores {application.__name__}.{name}; did you mean {meant}?"


def _unused(application: type[AnyApplication]) -> Iterator[str]:
    title = application.__name__
    for name in LIFE_HOOKS:
        if callable(getattr(application, name, None)) and (
            why := why_not_a_hook(application, name)
        ):
            yield f"Gazette does not call {title}.{name}, since {why}"
    if why := why_not_a_shard_count(application):
        yield f"Gazette ignores {title}.shards_per_partition, since {why}"
    if getattr(application, "concurrency", 1) != 1 and not is_async(application.on_timer):
        consume, own_batches = application.consume, application.consume_batch
        if is_async(own_batches) or (
            is_async(inspect.unwrap(consume))
            and not (is_async(consume) and own_batches is Application.consume_batch)
        ):
            yield (
                f"{title}.concurrency has no effect: calls overlap only if consume is itself an "
                "async def, with no plain decorator around it, and there is no consume_batch"
            )


def _stray_queries(wiring: Wiring) -> Iterator[str]:
    topics = _spread(wiring)
    for query in queries_of(wiring.application).values():
        if query.key is None or not topics or any(topic.key == query.key for topic in topics):
            continue
        topic = topics[0]
        # A parameter may have any name. Only that of another field tells of another key.
        fields = topic.shape.attributes
        is_other = isinstance(topic.key, str) and (fields is None or query.key in fields)
        if topic.key is None or is_other:
            yield (
                f"query {query.name} asks one shard by {query.key!r}, but {_keying(topic)}, so it "
                "may see only a part of that key's state; key the topic so, or drop key= from the "
                "query and add up every shard's answer"
            )


def stray_layers(wiring: Wiring, layers: Iterable[Layer]) -> Iterator[str]:
    for layer in layers:
        for topic in _spread(wiring):
            key = layer._key_for(topic)
            is_other = isinstance(key, str) and isinstance(topic.key, str) and key != topic.key
            if is_other or (key is not None and topic.key is None):
                by = repr(key) if isinstance(key, str) else "a function"
                yield (
                    f"{layer!r} groups by {by}, but {_keying(topic)}, so each shard gives a "
                    "partial result for a key; publish to a topic with that key first, or combine "
                    "the parts downstream"
                )


def _spread(wiring: Wiring) -> list[Topic[Any]]:
    """The sources that have several partitions, or may come to."""
    return [t for t, journals in wiring.matches.items() if len(journals) > 1 or t.selector]


def _keying(topic: Topic[Any]) -> str:
    return f"{topic.name} " + ("has no key" if topic.key is None else f"is keyed by {topic.key!r}")
