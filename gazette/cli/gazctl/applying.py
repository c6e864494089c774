"""How journals and shards alike get from YAML, in a file or an editor, into the cluster."""

import contextlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import click

from gazette.cli.gazctl.terminal import counted, progress, report
from gazette.errors import Conflict, GazetteError, InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.yaml_source import MAX_BYTES

Change = TypeVar("Change", pb.ApplyRequest.Change, cpb.ApplyRequest.Change)

_ADVICE = "# Save to apply. Leave unchanged, or empty, to cancel. To delete, add `delete: true`."
_PROBLEM = b"# Not applied: "
_STALE_SHOWN = 10


def read_specs(path: str) -> tuple[bytes, str]:
    """The content, and its name for errors."""
    try:
        with click.open_file(path, "rb") as file:
            return file.read(MAX_BYTES + 1), "<stdin>" if path == "-" else path
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None


async def apply_in_batches(
    apply: Callable[[Sequence[Change]], Awaitable[int]], changes: Sequence[Change], size: int
) -> None:
    size, revision = size or len(changes), 0
    with progress("Applying", len(changes)) as advance:
        for applied in range(0, len(changes), size):
            try:
                revision = await apply(batch := changes[applied : applied + size])
            except GazetteError as error:
                if applied:
                    raise GazetteError(
                        f"{error}. Earlier transactions applied {applied} of {len(changes)}"
                        f" changes, through {_name(changes[applied - 1])}"
                    ) from error
                # A Go server passes on etcd's words, without the remedy that ours add.
                if "too many operations" in str(error) and "--max-txn-size" not in str(error):
                    raise GazetteError(f"{error}. Add --max-txn-size 100") from error
                raise
            advance(len(batch))
    report(f"Applied {counted(len(changes), 'change')} at revision {revision}.")


def _stale_entries(changes: Sequence[Change], revisions: Mapping[str, int]) -> str:
    """Which changes do not expect the current revision, as an error's lines. Empty if none."""
    lines = []
    for change in changes:
        name, expected = _name(change), change.expect_mod_revision
        if expected not in (-1, current := revisions.get(name, 0)):
            found = f"is at revision {current}" if current else "does not exist"
            given = f"revision {expected}" if expected else "no revision, which creates it"
            lines.append(f"\n  {name} {found}, but its entry has {given}")
    more = len(lines) - _STALE_SHOWN
    return "".join(lines[:_STALE_SHOWN]) + (f"\n  and {more:,} more" if more > 0 else "")


def apply_or_rehearse(
    request: object,
    changes: Sequence[Change],
    apply: Callable[[], None],
    revisions: Callable[[], Mapping[str, int]],
    dry_run: bool,
) -> None:
    """A server says only that some revision was wrong, and a dry run would not even learn that."""
    if not dry_run:
        try:
            return apply()
        except Conflict as error:
            stale = ""
            with contextlib.suppress(GazetteError):  # A token may apply, and yet not list.
                stale = _stale_entries(changes, revisions())
            raise Conflict(f"{error}{stale}") from None
    click.echo(str(request), nl=False)
    try:
        if stale := _stale_entries(changes, revisions()):
            click.echo(f"Warning: this would be refused:{stale}", err=True)
    except GazetteError as error:  # Checking a file needs no cluster.
        click.echo(f"Warning: the revisions were not checked: {error}", err=True)


def edit(
    listing: str,
    parse: Callable[[bytes, str], list[Change]],
    apply: Callable[[list[Change]], None],
    check: Callable[[list[Change], str], None] = lambda changes, source: None,
) -> None:
    """Apply what a person changes in `listing`. Their work is kept if it cannot be applied."""
    before = {c.SerializeToString(deterministic=True) for c in parse(listing.encode(), "<listing>")}

    def read_edits(content: bytes, source: str) -> list[Change]:
        # Entries that are as they were stay out, so that an edit of a few fits one transaction.
        edited = parse(content, source)
        changes = [c for c in edited if c.SerializeToString(deterministic=True) not in before]
        check(changes, source)
        return changes

    with tempfile.NamedTemporaryFile("wb", prefix="gazctl-", suffix=".yaml", delete=False) as file:
        file.write(f"{_ADVICE}\n{listing}".encode())
    path = Path(file.name)
    untouched = path.read_bytes()
    try:
        if changes := _edit_until_valid(path, read_edits):
            apply(changes)
        else:
            report("Cancelled: nothing was changed.")
    except GazetteError as error:
        if path.exists() and path.read_bytes() != untouched:
            raise GazetteError(f"{error}\nYour edits are in {path}") from error
        path.unlink(missing_ok=True)
        raise
    path.unlink()


def _edit_until_valid(path: Path, parse: Callable[[bytes, str], list[Change]]) -> list[Change]:
    refused = b""
    while True:
        _run_editor(path)
        content, _ = read_specs(str(path))
        lines: list[bytes] = content.splitlines()
        if not any(line.strip() and not line.lstrip().startswith(b"#") for line in lines):
            return []
        try:
            return parse(content, path.name)
        except InvalidInput as error:
            if content == refused:
                raise
            # The problem replaces the first line, if that is ours, so that its line number holds.
            ours = lines[0] == _ADVICE.encode() or lines[0].startswith(_PROBLEM)
            note = _PROBLEM + " ".join(str(error).split()).encode()
            refused = b"\n".join([note, *lines[1:], b""] if ours else [*lines, note, b""])
            path.write_bytes(refused)


def _run_editor(path: Path) -> None:
    editor = os.environ.get("GAZ_EDITOR") or os.environ.get("EDITOR") or "vi"
    try:
        status = subprocess.call([*shlex.split(editor), str(path)])
    except (OSError, ValueError) as error:
        raise GazetteError(f"cannot run the editor {editor!r}: {error}; set GAZ_EDITOR") from None
    if status:
        raise GazetteError(f"the editor {editor!r} exited with status {status}")


def _name(change: pb.ApplyRequest.Change | cpb.ApplyRequest.Change) -> str:
    spec = change.upsert
    return change.delete or (spec.name if isinstance(spec, pb.JournalSpec) else spec.id)
