"""Matches columns to fields as Spark matches names: in any case, unless it is told otherwise."""

from collections.abc import Collection, Iterable


def is_case_sensitive() -> bool:
    """Only a task is told the session's settings, so planning accepts either."""
    from pyspark import TaskContext

    context = TaskContext.get()
    setting = context and context.getLocalProperty("spark.sql.caseSensitive")
    return (setting or "").strip().lower() == "true"


def respellings(names: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """The names that differ only in case from just one known name, which nothing else claims."""
    names = list(names)
    free: dict[str, list[str]] = {}
    for name in set(known).difference(names):
        free.setdefault(name.lower(), []).append(name)
    found = {}
    for name in names:
        if name not in known and len(choices := free.pop(name.lower(), [])) == 1:
            found[name] = choices[0]
    return found
