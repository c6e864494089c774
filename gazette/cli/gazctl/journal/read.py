"""gazctl journals read"""

import codecs
import json
import os
import shutil
import stat
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gazette.cli.common import run_until_signal
from gazette.cli.gazctl import options
from gazette.cli.gazctl.connection import FAIL_OVER_SECONDS, BrokerConnection, broker_options
from gazette.cli.gazctl.terminal import progress
from gazette.errors import InvalidInput

if TYPE_CHECKING:
    import asyncio

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("read")
@options.selector("The journals to read.")
@click.option("-b", "--block", is_flag=True, help="Wait for more, and for new journals.")
@click.option("--tail", is_flag=True, help="Start at the end, where --offsets gives no start.")
@click.option("-o", "--output", default="-", metavar="FILE", help="Where to write; - for stdout.")
@options.unix_time("--from", "since", help="Skip fragments stored before this Unix time.")
@options.file_root("Read file:/// fragments from this folder, not through a broker.")
@click.option("--offsets", type=_FILE, help="A JSON object of journals and where to start.")
@click.option("--offsets-out", type=_FILE, help="Save the offsets reached, for --offsets.")
@click.option("--allow-gaps", is_flag=True, help="Pass over bytes that were pruned or lost.")
@click.option("--committed", is_flag=True, help="Only committed messages, once each, without ACKs.")
@click.option("--uuid-field", default="uuid", help="With --committed: the JSON field of the UUID.")
@broker_options
def read_journals(
    broker: BrokerConnection,
    selector: str,
    block: bool,
    tail: bool,
    output: str,
    since: int,
    file_root: Path | None,
    offsets: Path | None,
    offsets_out: Path | None,
    allow_gaps: bool,
    committed: bool,
    uuid_field: str,
) -> None:
    """Write out the content of journals.

    Ctrl-C finishes the current fragment and saves the offsets; a second one stops at once.

    \b
    gazctl journals read -l topic=totals --committed --block
    gazctl journals read -l topic=clicks --offsets at.json --offsets-out at.json -o new.ndjson
    """
    from gazette.cli.gazctl.journal.destinations import JournalOutput, ReadSettings

    if committed and offsets_out:
        raise click.UsageError(
            "--committed cannot save offsets: a read from them would miss the start of any"
            " transaction that was open"
        )
    if Path(output).resolve() in (path.resolve() for path in (offsets, offsets_out) if path):
        raise click.UsageError("--output would overwrite the offsets; name another file")
    if offsets_out and not offsets_out.parent.is_dir():
        raise InvalidInput(f"--offsets-out: there is no folder {offsets_out.parent}")
    resuming = bool(offsets and offsets_out and offsets.resolve() == offsets_out.resolve())
    reached = _load_offsets(offsets) if offsets and (offsets.exists() or not resuming) else {}
    specs = [journal.spec for journal in broker.run(lambda client: client.list(selector))]
    if not specs:
        click.echo(f"Warning: no journal matches {selector!r}", err=True)
    settings = ReadSettings(tail, since, committed, uuid_field, allow_gaps)

    with (
        click.open_file(output, "wb") as file,
        progress("Reading", in_bytes=True, wanted=output != "-") as advance,
    ):

        async def copy(stop: "asyncio.Event") -> None:
            async with broker.client(patience=FAIL_OVER_SECONDS, file_root=file_root) as client:
                copier = JournalOutput(client, settings, reached, file, advance)
                await copier.run(selector, specs, stop, block=block)

        run_until_signal(copy)
        if offsets_out and output != "-" and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            os.fsync(file.fileno())  # Before the offsets say that it was written.
    if offsets_out:
        _save_offsets(offsets_out, reached, keep_previous=resuming)


def _load_offsets(path: Path) -> dict[str, int]:
    try:
        offsets = json.loads(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise InvalidInput(f"{path}: not valid JSON: {error}") from None
    if not isinstance(offsets, dict):
        raise InvalidInput(f'{path}: must be an object like {{"clicks/part-000": 1234}}')
    for journal, offset in offsets.items():
        if type(offset) is not int or not -1 <= offset < 2**63:
            raise InvalidInput(f"{path}: {journal}: {offset!r} is not an offset")
    return offsets


def _save_offsets(path: Path, offsets: dict[str, int], *, keep_previous: bool) -> None:
    """At every moment `path` is whole, so a run that dies is simply repeated."""
    with open(f"{path}.temp", "w") as file:
        file.write(json.dumps(offsets, sort_keys=True, separators=(",", ":")) + "\n")
        file.flush()
        os.fsync(file.fileno())
    if keep_previous and path.exists():
        shutil.copyfile(path, f"{path}.previous")
    os.replace(file.name, path)
