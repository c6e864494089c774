"""`print-config`, for both programs."""

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any, cast

import click

from gazette.cli.common import CommandGroup
from gazette.cli.ini import Setting, format_value, settings_of

_SECRETS = ("auth-keys", "auth-token")


@click.command("print-config", context_settings={"ignore_unknown_options": True})
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def print_config(ctx: click.Context, flags: tuple[str, ...]) -> None:
    """Print the configuration as INI: the defaults, then the INI file, variables and FLAGS.

    What has its default is commented out. Keys and tokens are not shown.

    \b
    gazctl print-config --broker.address http://brokers:8080
    gazette print-config --etcd.lease 30s
    """
    root = ctx.find_root()
    settings = list(settings_of(cast(CommandGroup, root.command).leaves()))
    given = _given(ctx, settings, flags)
    by_section = sorted(settings, key=lambda setting: setting.section)
    for section, members in itertools.groupby(by_section, lambda setting: setting.section):
        click.echo(f"[{section}]")
        by_key: dict[str, list[Setting]] = {}
        for setting in members:
            by_key.setdefault(setting.key, []).append(setting)
        for same in by_key.values():
            value = given.get(str(same[0].option.name)) if same[0].option.envvar else None
            if value is None:
                value = _from_file(root, same[0])
            click.echo("\n".join(_lines(same, value)) + "\n")


def _given(ctx: click.Context, settings: list[Setting], flags: tuple[str, ...]) -> dict[str, Any]:
    """The values of the shared flags that the command line or a variable sets."""
    options = {s.flag: copy.copy(s.option) for s in settings if s.option.envvar}
    for option in options.values():
        option.required, option.callback = False, None
        option.type = option.type if option.is_flag else click.STRING
    parser = click.Command(ctx.info_name, params=list(options.values()))
    parsed = parser.make_context(ctx.command_path, list(flags))
    default = click.core.ParameterSource.DEFAULT
    return {k: v for k, v in parsed.params.items() if parsed.get_parameter_source(k) != default}


def _from_file(root: click.Context, setting: Setting) -> Any:
    values = functools.reduce(lambda at, w: at.get(w, {}), setting.command, root.default_map or {})
    return values.get(str(setting.option.name))


def _lines(same: list[Setting], value: Any) -> Iterator[str]:
    setting = same[0]
    defaults = {s.command[-1]: _default(s.option) for s in same}
    yield f"; {setting.option.help}"
    if value is not None and setting.flag.endswith(_SECRETS):
        yield f"; {setting.key} is set, and not shown."
    elif value is not None:
        for item in value if setting.option.multiple else [value]:
            yield f"{setting.key} = {format_value(item)}"
    elif len(set(defaults.values())) == 1:
        yield f"; {setting.key} = {defaults[setting.command[-1]]}".rstrip()
    else:
        yield "; By default: " + ", ".join(f"{k} {v or 'none'}" for k, v in defaults.items())
        yield f"; {setting.key} ="


def _default(option: click.Option) -> str:
    if isinstance(option.default, str | int | float):
        return format_value(option.default)
    return "false" if option.is_flag else ""
