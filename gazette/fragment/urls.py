"""Store URLs: their options, and where a path lies below one. No I/O."""

import re
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlsplit

from gazette.errors import InvalidInput

MAX_KEY_BYTES = 1024  # In S3, and no more in the other clouds.
# The rest of a key holds the longest name of a journal, and of a fragment.
MAX_PREFIX_BYTES = 400

_USER = re.compile(r"(?<=://)\S*@")
_QUERY = re.compile(r"\?\S*")


def shown_url(url: str) -> str:
    """A URL fit for errors and logs: without its user and its query, where secrets may be."""
    return re.sub(r"(?s)(?<=://).*@", "", url.partition("?")[0])


@lru_cache(1024)
def service_of(url: str) -> str:
    """A store's URL without its path. Stores that share it are slow or away together."""
    return re.sub(r"(://[^/?]*)[^?]*", r"\1", url, count=1)


def without_secrets(text: str) -> str:
    """Another library's message, with any URL in it cut as by shown_url."""
    return _USER.sub("", _QUERY.sub("", text))


class StoreUrl:
    """`scheme://host/prefix/?option=value`. Option names ignore case."""

    def __init__(self, url: str, known_options: Collection[str] = ()) -> None:
        self.shown = shown_url(url)
        if self.shown != url.partition("?")[0]:
            raise self.invalid("credentials belong in the environment, not in the URL")
        try:
            parts = urlsplit(url)
        except ValueError:
            raise self.invalid("it is not a URL") from None
        self.host = parts.netloc
        self.prefix = unquote(parts.path).removeprefix("/")
        self.options = {name.lower(): value for name, value in parse_qsl(parts.query)}
        known = sorted({"find", "replace", *known_options})
        for name in self.options.keys() - known:
            raise self.invalid(f"it has no option {name!r}, only {', '.join(known)}")
        if not parts.path.endswith("/"):
            raise self.invalid("its path must end in '/'")
        added = self._check(self.prefix + self.options.get("replace", ""))
        if len(added.encode(errors="replace")) > MAX_PREFIX_BYTES:
            raise self.invalid(f"its path and `replace` may take {MAX_PREFIX_BYTES} bytes in all")

    def invalid(self, problem: str) -> InvalidInput:
        return InvalidInput(f"store {self.shown}: {problem}")

    def key(self, path: str) -> str:
        """The path with the prefix before it and `find` replaced. It never leaves the prefix."""
        if find := self.options.get("find"):
            path = path.replace(find, self.options.get("replace", ""), 1)
        return self._check(self.prefix + path)

    def folder_key(self, folder: str) -> str:
        """Ends in a slash, so that `a/b` does not take in `a/bc`."""
        return self.key(folder.removesuffix("/") + "/" if folder else "")

    def _check(self, key: str) -> str:
        # HTTP clients and proxies resolve dots, and Azure takes a backslash for a slash.
        if "\0" in key or not {".", ".."}.isdisjoint(re.split(r"[/\\]", key)):
            raise self.invalid(f"{key!r} is not a path inside the store's root")
        return key
