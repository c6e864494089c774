"""Gives each half of a split shard a checkpoint and tables of its own in the remote database.

The application's rows stay where they are, as all shards share them. Whichever half opens first
makes the copies for both, so neither can commit past the checkpoint that the other starts from.
"""

from gazette.errors import Fenced
from gazette.message.ranges import WHOLE, KeyRange
from gazette.store.sql.schema import SQLTable
from gazette.store.sql.session import Session

_RANGE = b"key-range-v1"


def divide(session: Session, fqn: str, own: KeyRange) -> None:
    """Cut the range out of the wider one that has it, if there is one."""
    root = own.root_of(fqn)
    session.run_all(session.dialect.begin() + session.dialect.lock_schema())
    ranges = _ranges_under(session, root)
    if (whole := next((each for each in ranges if each.covers(own)), None)) is None:
        if own.begin not in {each.begin for each in ranges}:
            _record(session, fqn, own)
    elif whole != own:
        parent = whole.shard_id(root)
        # First, so that its last commit is what is copied.
        session.run_own(
            "UPDATE gazette_checkpoints SET fence = fence + 1 WHERE shard_fqn = ?", parent
        )
        cuts = sorted({whole.begin, own.begin, own.end, whole.end})
        for part in map(KeyRange, cuts, cuts[1:]):
            if (heir := part.shard_id(root)) != parent:
                _copy(session, parent, heir)
            _record(session, heir, part)
    session.commit()


def check_range(session: Session, where: str, fqn: str, own: KeyRange) -> None:
    """After the fence is raised: a later division raises it again."""
    found = SQLTable(session.rows, fqn, "").get(_RANGE)
    if found is not None and (held := KeyRange.parse(found.decode())) != own:
        raise Fenced(f"{where} has been split, and has only the keys {held}, not {own}")


def _ranges_under(session: Session, root: str) -> list[KeyRange]:
    rows = session.rows(
        "SELECT owner, content FROM gazette_tables WHERE name = '' AND entry = ? AND owner IN ("
        "SELECT shard_fqn FROM gazette_checkpoints "
        f"WHERE substr(shard_fqn, 1, {len(root):d}) = ?)",
        *(_RANGE, root),
    )
    found = {owner: KeyRange.parse(text.decode()) for owner, text in rows}
    if session.rows("SELECT 1 FROM gazette_checkpoints WHERE shard_fqn = ?", root):
        found.setdefault(root, WHOLE)
    return [each for owner, each in found.items() if each.shard_id(root) == owner]


def _copy(session: Session, parent: str, heir: str) -> None:
    session.run_own(
        "INSERT INTO gazette_checkpoints (shard_fqn, fence, checkpoint) "
        "SELECT ?, 0, checkpoint FROM gazette_checkpoints WHERE shard_fqn = ?",
        *(heir, parent),
    )
    session.run_own(
        "INSERT INTO gazette_tables "
        "SELECT ?, name, entry, content FROM gazette_tables WHERE owner = ?",
        *(heir, parent),
    )


def _record(session: Session, fqn: str, own: KeyRange) -> None:
    session.run_own(
        "INSERT INTO gazette_checkpoints (shard_fqn, fence, checkpoint) VALUES (?, 0, ?) "
        "ON CONFLICT DO NOTHING",
        *(fqn, b""),
    )
    SQLTable(session.rows, fqn, "").put(_RANGE, str(own).encode())
