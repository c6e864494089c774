"""The class that a developer subclasses."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from gazette.consumer.callbacks import caller_of, check_callable, check_ran, is_async
from gazette.consumer.handlers.settings import concurrency_of, timeout_of
from gazette.consumer.query.owners import track_owners
from gazette.consumer.transaction import Transaction, context_of
from gazette.errors import DataError, InvalidInput
from gazette.message.topic import Topic
from gazette.store.contract import Store

if TYPE_CHECKING:
    from gazette.consumer.shard import Shard

M = TypeVar("M")
S = TypeVar("S", bound=Store)

# No slash: one application's etcd root must not lie inside another's.
_NAME = re.compile(r"\w[\w.+-]{0,99}")
# One transaction in etcd makes them all.
_MOST_DECLARED = 64


class Application(Generic[M, S]):
    """Consumes messages of type M exactly once, keeping state in a store of type S.

    Each primary shard gets its own instance. Only the store is durable: an attribute of the
    instance is gone after a fail-over.

    Any hook may be `async def`. A subclass may then set `concurrency`, the most calls of `consume`
    or `on_timer` to have in flight, and `handler_timeout`. It may also define `on_start(shard)` and
    `on_stop(shard)`. These four are not defined here, where they would hide a mixin's attributes.

    Nor is `shards_per_partition`, with which a new application begins as if it had been split.
    """

    name: ClassVar[str]
    """Fixes the etcd root, the shard ids and the recovery logs."""
    sources: ClassVar[Sequence[Topic[Any]]] = ()
    """Shard i reads partition i of each."""
    outputs: ClassVar[Sequence[Topic[Any]]] = ()
    """The topics that transactions may publish to."""
    standbys: ClassVar[int] = 1
    """Hot standbys for each shard, as far as there are processes to hold them."""
    dead_letters: ClassVar[bool] = False
    """Set aside a message that cannot be decoded or handled, where it would fail the shard."""

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        track_owners(cls)

    def open_store(self, shard: Shard, /) -> S:
        """Open the shard's store. Its files have been recovered by now."""
        from gazette.consumer.default_store import DefaultStore

        return cast(S, DefaultStore(shard, type(self).__name__))

    def begin(self, txn: Transaction[S], /) -> Awaitable[None] | None:
        """Called before a transaction's first message."""

    def consume(self, txn: Transaction[S], message: M, /) -> Awaitable[None] | None:
        """Handle one committed message."""
        raise NotImplementedError(f"{type(self).__name__} must define consume or consume_batch")

    def consume_batch(self, txn: Transaction[S], messages: list[M], /) -> Awaitable[None] | None:
        """Handle consecutive messages of one journal."""
        consume: Callable[[Transaction[S], M], object] = self.consume
        context = context_of(txn)
        for message in messages:
            context.message = message
            if (result := consume(txn, message)) is not None:
                check_ran(result, "consume")
        return None

    def finalize(self, txn: Transaction[S], /) -> Awaitable[None] | None:
        """Called after a transaction's last message. It may still write and publish."""

    def on_timer(self, txn: Transaction[S], key: Any, /) -> Awaitable[None] | None:
        """Called once for each timer that comes due, whether or not there is input."""
        raise NotImplementedError(f"{type(self).__name__} has timers, so it must define on_timer")

    def on_invalid(
        self, txn: Transaction[S], raw: bytes, error: DataError, /
    ) -> Awaitable[None] | None:
        """Handle a line that cannot be decoded. Returning skips it; raising counts as a failure."""
        raise error


def shards_per_partition(application: type[Application[Any, Any]]) -> int:
    if why_not_a_shard_count(application):
        return 1
    count: int = getattr(application, "shards_per_partition", 1)
    if not 1 <= count <= _MOST_DECLARED:
        raise InvalidInput(
            f"{application.__name__}.shards_per_partition must be a whole number from 1 to "
            f"{_MOST_DECLARED}, not {count!r}"
        )
    return count


def why_not_a_shard_count(application: type[Application[Any, Any]]) -> str:
    """A class may have that name for a purpose of its own."""
    name = "shards_per_partition"
    if not hasattr(application, name):
        return ""
    if type(getattr(application, name)) is not int:
        return "it is no whole number"
    if any(callable(getattr(application, hook, None)) for hook in ("owner_key", "on_split")):
        return ""
    other = caller_of(application, name)
    return f"{other} uses it, and there is no owner_key or on_split" if other else ""


def check_application(application: type[Application[Any, Any]]) -> None:
    """Refuse a class that could not run, before anything is created in its name."""
    if not (isinstance(application, type) and issubclass(application, Application)):
        raise InvalidInput(f"expected a subclass of gazette.Application, not {application!r}")
    title = application.__name__
    name = getattr(application, "name", None)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInput(
            f"{title}.name must be 1 to 100 letters, digits or any of _.+- but is {name!r}"
        )
    for attribute in ("sources", "outputs"):
        topics = getattr(application, attribute)
        if not isinstance(topics, Sequence) or not all(isinstance(t, Topic) for t in topics):
            raise InvalidInput(f"{title}.{attribute} must be a list of gazette.Topic")
    if not application.sources and not hasattr(application, "_open_feed"):
        raise InvalidInput(f"{title}.sources is empty; list the topics that it reads")
    if not isinstance(application.standbys, int) or application.standbys < 0:
        raise InvalidInput(f"{title}.standbys must be 0 or more, not {application.standbys!r}")
    shards_per_partition(application)
    if not isinstance(application.dead_letters, bool):
        raise InvalidInput(
            f"{title}.dead_letters must be True or False, not {application.dead_letters!r}"
        )
    if (
        application.consume is Application.consume
        and application.consume_batch is Application.consume_batch
        and application.sources
    ):
        raise InvalidInput(f"{title} must define consume or consume_batch")
    # A consume_batch of the user's own may well await or iterate over consume.
    consuming = (
        "consume" if application.consume_batch is Application.consume_batch else "consume_batch"
    )
    for hook in (consuming, "open_store", "begin", "finalize", "on_timer", "on_invalid"):
        check_callable(method := getattr(application, hook), f"{title}.{hook}")
        if is_async(method):
            timeout_of(application)
            if hook in ("consume", "on_timer"):
                concurrency_of(application)
