"""Room for the open files of many stores or spools."""

from contextlib import suppress
from functools import cache

_WANTED = 1 << 20


@cache
def allow_many_files() -> None:
    """Raise the soft limit, often 1,024 or 256, towards the hard one. A store holds ten or more."""
    import resource  # Not on Windows, where a client may import an application and its store.

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_WANTED, 10240):  # The second is the most that macOS may give.
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            if 0 <= soft < limit:
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return
