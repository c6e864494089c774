"""Finds the application that a command names as `module:Class` or `module:factory`."""

import importlib
import inspect
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gazette.consumer.application import Application, check_application
from gazette.consumer.setup.wiring import AnyApplication
from gazette.errors import InvalidInput


class Packaged:
    """An object that stands for an application, as a connector does."""

    @property
    def _application(self) -> type[AnyApplication]:
        raise NotImplementedError

    def __call__(self) -> AnyApplication:
        """So that it serves as a factory too."""
        return self._application()


Definition = (
    type[AnyApplication] | Packaged | Callable[[], AnyApplication | type[AnyApplication] | Packaged]
)
"""A class, a connector, or a factory: a function that returns one of those or an application."""

_SETTINGS = list(inspect.get_annotations(Application))


class Loaded(NamedTuple):
    application: type[AnyApplication]
    """Says what to run: its name, its topics and its queries."""
    factory: Callable[[], AnyApplication] | None = None
    """Builds each shard's instance, where the class does not."""

    def renamed(self, name: str) -> "Loaded":
        if isinstance(connector := getattr(self.application, "_connector", None), Packaged):
            # Its slot, group or checkpoint topic was named as it was built, and would be shared.
            raise InvalidInput(f"--name cannot rename {connector!r}; change its name in the code")
        return self._replace(application=_with(self.application, {"name": name}))


def load_applications(references: Iterable[str]) -> list[Loaded]:
    loaded = [load_application(reference) for reference in references]
    _check_names(loaded)
    return loaded


def load_application(reference: str) -> Loaded:
    """Modules are looked for in the working directory first."""
    module_name, _, name = reference.rpartition(":")
    if not module_name or not name:
        raise InvalidInput(
            f"name the application as module:Class or module:factory, not {reference!r}"
        )
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        cause = _describe(error, lambda frame: frame.name == "<module>")
        raise InvalidInput(f"cannot import {reference}: {cause}") from error

    found: Any = getattr(module, name, None)
    if isinstance(found, type) and issubclass(found, Packaged):
        raise InvalidInput(
            f"{reference} is a connector's class; name an instance of it in the module"
        )
    if not (_is_application(found) or _is_factory(found)):
        others = [name for name, value in vars(module).items() if _is_application(value)]
        hint = f"; it has {', '.join(others)}" if others else ""
        raise InvalidInput(
            f"module {module_name} has no gazette.Application or factory named {name}{hint}"
        )
    try:
        return resolve(found)
    except InvalidInput:
        raise
    except Exception as error:
        cause = _describe(error, lambda frame: frame.filename == module.__file__)
        raise InvalidInput(f"{reference} failed: {cause}") from error


def resolve_all(
    definitions: Definition | Sequence[Definition], factory: Callable[[], AnyApplication] | None
) -> list[Loaded]:
    """What a test names: one application, perhaps with its factory, or a list."""
    if isinstance(definitions, str) or not isinstance(definitions, Sequence):
        definitions = [definitions]
    if not definitions:
        raise InvalidInput("the list of applications is empty")
    if factory is not None and len(definitions) > 1:
        raise InvalidInput("with several applications, put a factory in the list for its class")
    loaded = [resolve(definition) for definition in definitions]
    _check_names(loaded)
    return [each._replace(factory=factory or each.factory) for each in loaded]


def resolve(definition: Definition) -> Loaded:
    """A factory is called once here, as only its result says what it is to run."""
    made: Any = definition
    if _is_factory(definition):
        title = getattr(definition, "__name__", repr(definition))
        try:
            inspect.signature(made).bind()
        except TypeError as error:
            raise InvalidInput(f"the factory {title} must need no arguments: {error}") from None
        if isinstance(made := made(), Application):
            own = {name: value for name, value in vars(made).items() if name in _SETTINGS}
            application = _with(type(made), own) if own else type(made)
            check_application(application)
            factory: Any = definition
            return Loaded(application, lambda: _alike(factory(), application, title))
        if not _is_application(made):
            if inspect.iscoroutine(made):
                made.close()
            raise InvalidInput(
                f"the factory {title} must return a gazette.Application, not {type(made).__name__}"
            )
    if isinstance(made, Packaged):
        return Loaded(made._application)
    check_application(made)
    return Loaded(made)


def _check_names(loaded: Sequence[Loaded]) -> None:
    for name, count in Counter(each.application.name for each in loaded).items():
        if count > 1:
            raise InvalidInput(
                f"{count} of the applications have the name {name!r}, and would share their "
                "shards; give each a name of its own"
            )


def _alike(made: Any, first: type[AnyApplication], title: str) -> AnyApplication:
    """Topics are known by identity, and were joined to their journals from the first result."""
    if not isinstance(made, Application) or list(made.outputs) != list(first.outputs):
        raise InvalidInput(
            f"the factory {title} must return an application with the same Topic objects each "
            "time; create them outside it, or have it return the class"
        )
    return made


def _with(application: type[AnyApplication], settings: dict[str, Any]) -> type[AnyApplication]:
    return type(application.__name__, (application,), settings)


def _is_application(value: object) -> bool:
    if isinstance(value, Packaged):
        return True
    return isinstance(value, type) and issubclass(value, Application) and value is not Application


def _is_factory(value: object) -> bool:
    return callable(value) and not isinstance(value, type | Application | Packaged)


def _describe(error: Exception, is_users: Callable[[traceback.FrameSummary], bool]) -> str:
    """The error on one line, with the place in the user's code where it arose."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    text = f"{type(error).__name__}: {error}"
    if frames := list(filter(is_users, traceback.extract_tb(error.__traceback__))):
        return f"{frames[-1].filename}, line {frames[-1].lineno}: {text}"
    return f"{text} (modules are found from {os.getcwd()})"
