"""The paths that a log may name."""

STAGING = ".fnodes"
"""The folder in which a player keeps files until it knows their final names."""


def is_recordable(path: str) -> bool:
    """True for a clean path that starts with "/", and so stays inside the shard's directory."""
    root, *names = path.split("/")
    return (
        root == ""
        and bool(names)
        and names[0].casefold() != STAGING
        and not any(name in ("", ".", "..") or "\0" in name or "\\" in name for name in names)
    )
