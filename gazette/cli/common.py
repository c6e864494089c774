"""What the commands share: flags, logging, signals, and errors as one line.

Nothing heavy is imported here, so that `--help` is quick.
"""

import functools
import importlib
import json
import logging
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from gazette.cli.ini import find_file, read_defaults
from gazette.errors import GazetteError

if TYPE_CHECKING:
    import asyncio

F = TypeVar("F", bound=Callable[..., Any])

_LOG_LEVELS = {
    "trace": logging.DEBUG,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "error": logging.ERROR,
    "fatal": logging.CRITICAL,
}
_LEVEL_COLORS = {logging.WARNING: "yellow", logging.ERROR: "red", logging.CRITICAL: "red"}


def flag(name: str, *aliases: str, **settings: Any) -> Callable[[F], F]:
    """An option `--group.some-name`, also read from GROUP_SOME_NAME, passed as group_some_name."""
    parameter = name.removeprefix("--").replace(".", "_").replace("-", "_")
    defaults: dict[str, Any] = {
        "envvar": parameter.upper(),
        "show_envvar": True,
        "show_default": True,
    }
    return click.option(name, *aliases, parameter, **(defaults | settings))


def log_options(command: F) -> F:
    """Add --log.level and --log.format, and configure logging before the command runs."""

    @functools.wraps(command)
    def with_logging(*args: Any, log_level: str, log_format: str, **kwargs: Any) -> Any:
        configure_logging(log_level, log_format)
        return command(*args, **kwargs)

    levels = click.Choice(list(_LOG_LEVELS), case_sensitive=False)
    formats = click.Choice(["text", "json", "color"], case_sensitive=False)
    add_level = flag("--log.level", type=levels, default="warn", help="The least level logged.")
    add_format = flag("--log.format", type=formats, default="text", help="The form of log lines.")
    return cast(F, add_level(add_format(with_logging)))


def configure_logging(level: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    formatter = {"text": logging.Formatter, "json": _JsonFormatter, "color": _ColorFormatter}
    handler.setFormatter(formatter[log_format]("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=_LOG_LEVELS[level], handlers=[handler], force=True)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": self.formatTime(record, "%Y-%m-%dT%H:%M:%S%z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "msg": record.getMessage(),
        }
        if record.exc_info:
            entry["error"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _ColorFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return click.style(super().format(record), fg=_LEVEL_COLORS.get(record.levelno))


def run_until_signal(main: Callable[["asyncio.Event"], Awaitable[None]]) -> None:
    """Run `main(stop)`. SIGINT or SIGTERM sets `stop`; a second signal cancels `main`."""
    import asyncio

    from gazette.rpc.loops import run

    stop = asyncio.Event()
    signals: list[int] = []

    async def supervise() -> None:
        task = asyncio.ensure_future(main(stop))

        def on_signal(number: int) -> None:
            signals.append(number)
            stop.set()
            if len(signals) > 1:
                task.cancel()

        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            if sys.platform == "win32":  # Its loops take no handlers.
                signal.signal(number, lambda got, _: loop.call_soon_threadsafe(on_signal, got))
            else:
                loop.add_signal_handler(number, on_signal, number)
        await task

    try:
        run(supervise())
    except asyncio.CancelledError:
        if len(signals) < 2:
            raise
        raise SystemExit(128 + signals[-1]) from None


class CommandGroup(click.Group):
    """Turns our errors into one line and exit status 1, and imports commands only when run.

    `lazy` maps a command's name to its "module:attribute" and its line in the group's help.
    `ini_file` names a file of defaults for the flags of every command below the group.
    """

    group_class = type

    def __init__(
        self,
        *args: Any,
        lazy: Mapping[str, tuple[str, str]] | None = None,
        ini_file: str = "",
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("context_settings", {"help_option_names": ["-h", "--help"]})
        super().__init__(*args, **kwargs)
        self.ini_file = ini_file
        self._lazy = dict(lazy or {})
        for name, (_, summary) in self._lazy.items():
            self.add_command(click.Command(name, help=summary))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return name, self._load(name) if name in self._lazy else command, rest

    def leaves(self) -> Iterator[tuple[tuple[str, ...], click.Command]]:
        """Every command below the group, loaded, with the words that name it."""
        for name in sorted(self.commands):
            command = self._load(name)
            if isinstance(command, CommandGroup):
                yield from (((name, *words), leaf) for words, leaf in command.leaves())
            else:
                yield (name,), command

    def _load(self, name: str) -> click.Command:
        if name not in self._lazy:
            return self.commands[name]
        module, _, attribute = self._lazy[name][0].partition(":")
        return cast(click.Command, getattr(importlib.import_module(module), attribute))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            if self.ini_file and (path := find_file(self.ini_file)):
                ctx.default_map = read_defaults(path, self.leaves())
            return super().invoke(ctx)
        except (GazetteError, ExceptionGroup) as error:
            cause: Exception = error
            if isinstance(cause, ExceptionGroup) and cause.split(GazetteError)[1] is not None:
                raise
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
            raise click.ClickException(str(cause)) from error
