"""Imports a connector's library, or says how to install it."""

import importlib
import importlib.metadata
import shlex
import sys
from types import ModuleType

from gazette.errors import InvalidInput

_PROJECT = "gazette-streams"


def require(module: str, extra: str, who: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InvalidInput(
            f"{who} needs {error.name}, which comes with Gazette's {extra} extra; "
            f"{_how_to_install(extra)}"
        ) from None


def _how_to_install(extra: str) -> str:
    """By the libraries' own names, as no index has this project."""
    try:
        requirements = importlib.metadata.requires(_PROJECT) or []
    except importlib.metadata.PackageNotFoundError:
        requirements = []
    wanted = [each.partition(";")[0].strip() for each in requirements if f'== "{extra}"' in each]
    if not wanted:
        return f"in a checkout of {_PROJECT}, run: pip install '.[{extra}]'"
    return f"run: {shlex.join([sys.executable, '-m', 'pip', 'install', *wanted])}"
