"""The paths that a log may name."""

STAGING = ".fnodes"
"""The folder in which a player keeps files until it knows their final names."""

# Within what file systems take, with room for the shard's directory.
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 512


def is_recordable(path: str) -> bool:
    """True for a clean path that starts with "/", and so stays inside the shard's directory."""
    root, *names = path.split("/")
    return (
        root == ""
        and bool(names)
        and names[0].casefold() != STAGING
        and not any(name in ("", ".", "..") or "\0" in name or "\\" in name for name in names)
        and len(encoded := path.encode(errors="replace")) <= _MAX_PATH_BYTES
        and max(map(len, encoded.split(b"/"))) <= _MAX_NAME_BYTES
    )
