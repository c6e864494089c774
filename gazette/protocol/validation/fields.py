"""Checks of single values. Each takes `at`, the path of the field, for its error."""

import functools
import re
from collections.abc import Container, Iterable
from urllib.parse import SplitResult, urlsplit

from gazette.errors import InvalidInput

TOKEN_CHARACTERS = r"\w\-+/."
PATH_CHARACTERS = TOKEN_CHARACTERS + "=%"
_NOT_TOKEN = re.compile(f"[^{TOKEN_CHARACTERS}]")
_NOT_PATH = re.compile(f"[^{PATH_CHARACTERS}]")
_UNCLEAN_SEGMENTS = frozenset(["", ".", ".."])


class InvalidField(InvalidInput):
    """A field of a message breaks a rule. `path` looks like `changes[2].upsert.name`."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path.lstrip(".")
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}" if self.path else self.problem


def shown(text: str) -> str:
    """Quote a user's text for an error, cutting it if long."""
    return repr(text) if len(text) <= 120 else f"{text[:100]!r}..."


def check_range(value: int, at: str, low: int, high: int | None = None) -> None:
    if high is None and value < low:
        raise InvalidField(at, f"must be at least {low}, not {value}")
    if high is not None and not low <= value <= high:
        raise InvalidField(at, f"must be from {low} to {high}, not {value}")


def check_enum(value: int, at: str, known: Container[int]) -> None:
    if value not in known:
        raise InvalidField(at, f"{value} is not a known value")


def check_only(fields: Iterable[str], at: str, allowed: Container[str], when: str) -> None:
    for name in fields:
        if name not in allowed:
            raise InvalidField(f"{at}.{name}", f"must be unset {when}")


def check_token(text: str, at: str, shortest: int, longest: int) -> None:
    _check_text(text, at, _NOT_TOKEN, "-_+/.", shortest, longest)


def check_path_characters(text: str, at: str, shortest: int, longest: int) -> None:
    _check_text(text, at, _NOT_PATH, "-_+/.=%", shortest, longest)


def check_clean_path(text: str, at: str, shortest: int, longest: int) -> None:
    check_path_characters(text, at, shortest, longest)
    if not _has_clean_segments(text):
        raise InvalidField(
            at, f"{shown(text)} must not begin or end with '/', or hold '//', '.' or '..' parts"
        )


def is_clean_path(text: str) -> bool:
    """Whether the text is empty, or a normalised relative path of path characters.

    Unlike Go Gazette we refuse a leading `../`, so a clean path never leaves a store's root.
    """
    return not _NOT_PATH.search(text) and _has_clean_segments(text)


@functools.lru_cache(maxsize=4096)  # Every append asks, at both ends.
def check_journal_name(name: str, at: str) -> None:
    """Check a journal as requests name it, with an optional `;meta` suffix."""
    bare, separator, meta = name.partition(";")
    check_clean_path(bare, at, 4, 512)
    if separator:
        check_clean_path(meta, at, 1, 512)


def check_endpoint(endpoint: str, at: str) -> None:
    if not _absolute_url(endpoint, at).netloc:
        raise InvalidField(at, f"{shown(endpoint)} has no host; write it like http://host:8080")


def check_store(store: str, at: str) -> None:
    safe = _shown_url(store)
    url = _absolute_url(store, at)
    if "@" in url.netloc:
        raise InvalidField(at, f"{safe} holds credentials; give them in the environment instead")
    if url.scheme == "file":
        if url.netloc:
            raise InvalidField(at, f"{safe} cannot have a host; write file:///folder/")
    elif url.scheme not in ("s3", "gs", "azure", "azure-ad", "hdfs"):
        raise InvalidField(at, f"{safe} must be a file, s3, gs, azure, azure-ad or hdfs URL")
    elif not url.netloc:
        raise InvalidField(at, f"{safe} names no bucket")
    elif url.scheme == "azure-ad" and not re.match("/[^/]+/[^/]+", url.path):
        raise InvalidField(at, f"{safe} must be azure-ad://tenant/account/container/")
    if not url.path.endswith("/"):
        raise InvalidField(at, f"the path of {safe} must end in '/'")


def _absolute_url(text: str, at: str) -> SplitResult:
    try:
        url = urlsplit(text)
    except ValueError:
        raise InvalidField(at, f"{_shown_url(text)} is not a URL") from None
    # urlsplit drops some control characters in silence, where other parsers refuse the URL.
    if not url.scheme or not text.isprintable() or text.startswith(" "):
        raise InvalidField(at, f"{_shown_url(text)} is not an absolute URL")
    return url


def _shown_url(url: str) -> str:
    """Without the user and the query, where secrets may be."""
    return shown(re.sub(r"(?s)(?<=://).*@", "", url.partition("?")[0]))


def _has_clean_segments(text: str) -> bool:
    return not text or _UNCLEAN_SEGMENTS.isdisjoint(text.split("/"))


def _check_text(
    text: str, at: str, forbidden: re.Pattern[str], symbols: str, shortest: int, longest: int
) -> None:
    if found := forbidden.search(text):
        raise InvalidField(
            at, f"{shown(text)} holds {found[0]!r}; use only letters, digits and {symbols}"
        )
    if not shortest <= (size := len(text.encode())) <= longest:
        raise InvalidField(
            at, f"{shown(text)} must be {shortest} to {longest} bytes long, not {size}"
        )
