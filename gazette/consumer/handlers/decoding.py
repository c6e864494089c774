"""Turns frames into calls of `consume` or `on_invalid`, each with the key that orders it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gazette.consumer.application import Application
from gazette.consumer.callbacks import check_ran
from gazette.consumer.handlers.pieces import Piece
from gazette.consumer.transaction import Transaction
from gazette.consumer.txn.backlog import Run
from gazette.message.framing.base import Invalid
from gazette.message.mappings import key_bytes
from gazette.message.topic import Topic


class Decoder:
    def __init__(
        self, application: Application[Any, Any], topics: Mapping[str, Topic[Any]]
    ) -> None:
        self._application = application
        self._topics = topics
        self._only_raises = type(application).on_invalid is Application.on_invalid

    def pieces_of(self, run: Run) -> list[Piece]:
        topic, pieces, start = self._topics[run.frames.journal], [], 0
        for decoded in topic.framing.decode(run.frames):
            first = run.first + start
            if isinstance(decoded, Invalid):  # All share one key.
                piece = Piece(
                    first, self._on_invalid, [decoded], [Invalid], run.part(start, start + 1)
                )
                piece.leaves_no_trace = self._only_raises
            else:
                messages, own = decoded.messages, Run(first, decoded.frames, run.attempt)
                keys = _keys_of(messages, topic.key_of, first)
                piece = Piece(first, self._application.consume, messages, keys, own, decoded)
            pieces.append(piece)
            start += len(piece.items)
        return pieces

    async def _on_invalid(self, txn: Transaction[Any], invalid: Invalid) -> None:
        result: object = self._application.on_invalid(txn, invalid.raw, invalid.error)
        check_ran(await result if asyncio.iscoroutine(result) else result, "on_invalid")


def _keys_of(
    messages: list[Any], key_of: Callable[[Any], Any] | None, first: int
) -> Sequence[object]:
    """Text, as 7 and "7" are one key to a topic. Without a key, each has its number to itself."""
    if key_of is None:
        return range(first, first + len(messages))
    try:
        keys = list(map(key_of, messages))
        if set(map(type, keys)) == {str}:
            return keys
    except Exception:
        pass
    return [_text_of(message, key_of) for message in messages]


def _text_of(message: Any, key_of: Callable[[Any], Any]) -> str | None:
    """Messages whose key is missing or unusable share one, and it is for `consume` to object."""
    try:
        return key_bytes(key_of(message)).decode(errors="surrogateescape")
    except Exception:
        return None
