"""Finds the application that a command line names."""

import importlib
import os
import sys
import traceback
from typing import Any

from gazette.consumer.application import Application, check_application
from gazette.errors import InvalidInput


def load_application(reference: str) -> type[Application[Any, Any]]:
    """Import `module:Class`, looking in the working directory first."""
    module_name, _, class_name = reference.rpartition(":")
    if not module_name or not class_name:
        raise InvalidInput(f"name the application as module:Class, not {reference!r}")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InvalidInput(f"cannot import {reference}: {_describe(error)}") from error

    found = getattr(module, class_name, None)
    if not _is_application(found):
        others = [name for name, value in vars(module).items() if _is_application(value)]
        hint = f"; it has {', '.join(others)}" if others else ""
        raise InvalidInput(
            f"module {module_name} has no gazette.Application named {class_name}{hint}"
        )
    application: type[Application[Any, Any]] = getattr(module, class_name)
    check_application(application)
    return application


def _is_application(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Application) and value is not Application


def _describe(error: Exception) -> str:
    """The error on one line, with the place in the user's code where it arose."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    text = f"{type(error).__name__}: {error}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    if frames:
        return f"{frames[-1].filename}, line {frames[-1].lineno}: {text}"
    return f"{text} (modules are found from {os.getcwd()})"
