"""Says how to install an extra."""

import importlib.metadata
import shlex
import sys

_PROJECT = "gazette-streams"


def how_to_install(extra: str) -> str:
    """By the libraries' own names, as no index has this project and a wheel leaves no checkout."""
    try:
        requirements = importlib.metadata.requires(_PROJECT) or []
    except importlib.metadata.PackageNotFoundError:
        requirements = []
    wanted = [each.partition(";")[0].strip() for each in requirements if f'== "{extra}"' in each]
    if not wanted:
        return f"in a checkout of {_PROJECT}, run: pip install '.[{extra}]'"
    return f"run: {shlex.join([sys.executable, '-m', 'pip', 'install', *wanted])}"
