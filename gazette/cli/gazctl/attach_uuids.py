"""gazctl attach-uuids"""

import os
import re
import sys
import time

import click

from gazette.errors import InvalidInput

_FIELD = re.compile(rb"(?:\s*\{\{- |\{\{)\s*\.(UUID|Line)\s*(?: -\}\}\s*|\}\})")


@click.command("attach-uuids")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option(
    "--template",
    default="{{.UUID}},{{.Line}}\n",
    help="What to print for each line. By default {{.UUID}},{{.Line}} and a newline.",
)
@click.option(
    "--max-length",
    type=click.IntRange(1, 2**31),
    default=4 << 20,
    show_default=True,
    help="The most bytes in a line.",
)
@click.option("--skip-header", is_flag=True, help="Leave out the first line of each file.")
def attach_uuids(files: tuple[str, ...], template: str, max_length: int, skip_header: bool) -> None:
    """Give each line of FILES, or of stdin, a UUID.

    Keep the output in a file. However often that file is then appended, consumers see each line
    once. Blank lines are left out.

    \b
    gazctl attach-uuids --skip-header rides.csv > stamped.csv
    gazctl attach-uuids --template $'{"uuid":"{{.UUID}}","ride":{{.Line}}}\\n' rides.json
    """
    from gazette.cli.gazctl.records import batches, split_lines
    from gazette.message import uuids

    layout = _layout(os.fsencode(template))
    producer, clock = uuids.new_producer(), 0
    for path in files or ["-"]:
        skipping = skip_header
        with click.open_file(path, "rb") as file:
            name = "<stdin>" if path == "-" else path
            for lines in batches(file, split_lines, name, max_length):
                clock = max(clock, uuids.clock_at(time.time_ns()))
                stamped = []
                for line in (line.rstrip(b"\r\n") for line in lines):
                    if line.strip() and not skipping:
                        clock += uuids.TICK
                        uuid = uuids.format_stamp(clock, producer, uuids.OUTSIDE)
                        stamped.append(layout % {b"UUID": uuid, b"Line": line})
                    skipping = skipping and not line.strip()
                sys.stdout.buffer.write(b"".join(stamped))
                sys.stdout.buffer.flush()


def _layout(template: bytes) -> bytes:
    """The template as a format for %."""
    # In {{{.Line}}} the outer braces are text, so only a pair that is left over is an action.
    if any(b"{{" in text for text in _FIELD.split(template)[::2]):
        raise InvalidInput("--template: only {{.UUID}} and {{.Line}} are known")
    return _FIELD.sub(rb"%(\1)s", template.replace(b"%", b"%%"))
