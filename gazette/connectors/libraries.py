"""Imports a connector's library, or says how to install it."""

import importlib
from types import ModuleType

from gazette.errors import InvalidInput
from gazette.extras import how_to_install


def require(module: str, extra: str, who: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InvalidInput(
            f"{who} needs {error.name}, which comes with Gazette's {extra} extra; "
            f"{how_to_install(extra)}"
        ) from None
