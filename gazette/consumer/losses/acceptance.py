"""Finds all that a shard has lost, says what going on costs, and lets it go on."""

import contextlib
from dataclasses import dataclass, field
from datetime import UTC, datetime

from gazette.consumer.lookups import aliases_of, with_selectors_now
from gazette.consumer.losses.record import Accepted
from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.ranges import range_record
from gazette.consumer.setup.scheme import primary_of, recovery_log_of
from gazette.errors import Conflict, DataError, NotFound, Unauthorized
from gazette.etcd.operations import Check, CreateRevisionIs, Delete, Op
from gazette.fragment.resets import Gap, is_reset_gap
from gazette.journal.client import JournalClient
from gazette.protocol.consumer_pb2 import ReplicaStatus, ShardSpec
from gazette.recoverylog.salvage import Salvage, salvage


@dataclass
class _Loss:
    costs: list[str] = field(default_factory=list)
    gaps: dict[str, list[Gap]] = field(default_factory=dict)
    salvaged: Salvage | None = None

    def add(self, journal: str, gap: Gap, cost: str) -> None:
        self.gaps.setdefault(journal, []).append(gap)
        self.costs.append(cost)


async def accept_loss(runtime: Runtime, spec: ShardSpec, *, dry_run: bool) -> list[str]:
    """What is skipped or repeated, as a sentence for each gap. With none, nothing changes."""
    view, loss = runtime.view, _Loss()
    accepted = await Accepted.load(view, spec.id)
    await _survey_log(runtime, spec, accepted, loss)
    await _survey_input(runtime, spec, accepted, loss)
    await _survey_outputs(runtime, accepted, loss)
    if dry_run or not loss.costs:
        return loss.costs
    unchanged, record = accepted.with_more(loss.gaps).storing()
    checks: list[Check] = [unchanged]
    writes: list[Op] = [record]
    if loss.salvaged:
        writes += StoredHints(view.etcd, spec).starting_over(loss.salvaged.hints)
    for each in view.assignments_of(spec.id):
        # A standby may have played what the log has lost since.
        if loss.salvaged or each.slot == 0 or each.value.code == ReplicaStatus.FAILED:
            checks.append(CreateRevisionIs(each.key, each.create_revision))
            writes.append(Delete(each.key))
    result = await view.etcd.txn(checks, writes)
    if not result.succeeded:
        raise Conflict(f"shard {spec.id} changed meanwhile; nothing was accepted, so try again")
    await view.wait_for(result.revision)
    return loss.costs


async def _survey_log(runtime: Runtime, spec: ShardSpec, accepted: Accepted, loss: _Loss) -> None:
    if (log := recovery_log_of(spec)) is None:
        return
    client, primary = runtime.client, primary_of(runtime.view, spec.id)
    resets = accepted.new_resets(log, await _gaps(client, log))
    if not resets and primary and primary.value.code == ReplicaStatus.PRIMARY:
        return  # It has all the state, and can still commit.
    stored = StoredHints(runtime.view.etcd, spec)
    usual = [hints for hints in await stored.all() if hints is not None]
    candidates = filter(None, [*usual, await stored.in_store()])
    found = await salvage(client, log, candidates, accepted.of(log))
    record, lost = range_record(runtime.view, spec.id), f"recovery log {log} is lost"
    if record and record.mark and not found.hints.live_nodes and usual and usual[0].live_nodes:
        # Its history begins in its parent's log, so its own is of no use from the start.
        found = Salvage(found.hints, (0, await client.head(log)))
        lost = f"recovery log {log}, or that of a shard which it was split off, is lost"
    elif found.abandoned is not None:
        lost += f" from offset {found.abandoned[0]}"
    if found.abandoned is None:
        if list(found.hints.live_nodes) != (list(usual[0].live_nodes) if usual else []):
            loss.salvaged = found
            loss.costs.append(f"recovery log {log} lacks what its hints name; older ones are used")
        return
    loss.salvaged, cut = found, found.abandoned[0]
    if cut:
        state = f"goes back to its last commit before that{await _stored_at(client, log, cut)}"
        repeated = "the input since then"
    else:
        state, repeated = "starts empty", "all the input that is left"
    loss.add(
        log,
        found.abandoned,
        f"{lost}: unless it is in a remote database, the state {state}, "
        f"{repeated} is consumed again, and its outputs are published again",
    )


async def _survey_input(runtime: Runtime, spec: ShardSpec, accepted: Accepted, loss: _Loss) -> None:
    primary = primary_of(runtime.view, spec.id)
    stopped_at = dict(primary.value.stopped_at) if primary else {}
    floors = {source.journal: source.min_offset for source in spec.sources}
    if redrives := runtime.wiring.redrives:
        floors[redrives.journals[0]] = 0
    for alias in aliases_of(await with_selectors_now(runtime.client, runtime.wiring.lookups)):
        floors[alias] = 0
        # Unlike a source, a lookup does not simply begin at the oldest byte that is left.
        if primary and any(f"journal {alias} " in error for error in primary.value.errors):
            stopped_at.setdefault(alias, 0)
    for journal, floor in floors.items():
        gaps = accepted.unaccepted(journal, await _gaps(runtime.client, journal))
        for begin, end in (gap for gap in gaps if gap[1] > floor):
            is_reset = is_reset_gap(begin, end)
            if loss.salvaged:
                cost = "whatever of it the recovered state lacks is skipped"
            elif journal not in stopped_at:
                if not accepted.new_resets(journal, [(begin, end)]):
                    continue  # Retention removes input all the time, behind a shard that runs.
                cost = "whatever of it the shard had not consumed is skipped"
            elif (at := stopped_at[journal]) >= end:
                continue
            elif is_reset and at > begin:
                cost = f"the {at - begin} bytes that the shard had consumed stay counted, and "
                cost += "any after them are skipped"
            elif is_reset:
                cost = "whatever had been appended there is skipped"
            else:
                cost = f"{end - max(at, begin)} bytes that the shard has not consumed are skipped"
            extent = f"from offset {begin}" if is_reset else f"from offset {begin} to {end}"
            loss.add(journal, (begin, end), f"input {journal} is lost {extent}: {cost}")


async def _survey_outputs(runtime: Runtime, accepted: Accepted, loss: _Loss) -> None:
    for journal in runtime.output_journals:
        for gap in accepted.new_resets(journal, await _gaps(runtime.client, journal)):
            loss.add(
                journal,
                gap,
                f"output {journal} is lost from offset {gap[0]}: outputs that were there, or whose "
                "ACKs were, are missing for good unless their input is consumed again",
            )


async def _gaps(client: JournalClient, journal: str) -> list[Gap]:
    try:
        with contextlib.suppress(Unauthorized):  # Our token may allow only reading a source.
            if await client.is_waiting(journal):
                raise DataError(
                    f"journal {journal} still waits for its brokers, so its loss is not known yet; "
                    "if none of them can return, run `gazctl journals reset-head` first"
                )
        return await client.gaps(journal)
    except NotFound:
        return []


async def _stored_at(client: JournalClient, log: str, end: int) -> str:
    for found in await client.fragments(log, may_end_short=True):
        if found.spec.end == end and found.spec.mod_time:
            time = datetime.fromtimestamp(found.spec.mod_time, UTC)
            return f" (stored at {time:%Y-%m-%d %H:%M:%S} UTC)"
    return ""
