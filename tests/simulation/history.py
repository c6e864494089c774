"""What happened, judged as it happens. The name of an anomaly says which promise it breaks."""

import io
import re
from collections import Counter, defaultdict

from gazette.fragment.codecs import decompress
from gazette.fragment.names import parse_path
from gazette.fragment.resets import STRIDE
from tests.chaos.checker.journals import Journal


class History:
    def __init__(self, world):
        self._world = world
        self.reached = Counter()  # How often each state of interest came up.
        self.leases = {}  # The latest of each process.
        self.ousted = set()  # The brokers whose membership has ever ended.
        self.held = Counter()  # The greatest end that each (process, journal) has committed.
        self.routes = defaultdict(Counter)  # By journal, how far the primary of each route got.
        self.commits = []  # Of (journal, end, the processes of its route), until stored.
        self.holders = defaultdict(list)  # The processes that committed each (journal, end).
        self.skipped_to = set()  # Each (journal, end) that a replica reached without the bytes.
        self.acknowledged_ends = set()  # Of appends with content.
        self.takeovers = defaultdict(list)  # The offsets at which each log changed hands.
        self.on_commit = {}  # What to do, by host.
        self.published = defaultdict(list)  # The numbers of each key, once sent.
        self.confirmed = []  # The numbers of the clicks whose publishing has succeeded.
        self.raw_end = 0  # Of the raw appends acknowledged so far.
        self.doubted = set()  # Those whose publishing failed, which may yet be written.
        self.outputs = defaultdict(list)  # By (topic, key), as a committed read gave them.
        self.answers = set()  # Of (topic, key, stamp).
        self.told_of_wait = set()  # The tasks whose read a broker said was of a waiting journal.
        self.reset = set()  # The journals whose heads the operator has begun to reset.
        self.ends = Counter()  # By journal, of the appends acknowledged so far.
        self.last_routes = defaultdict(list)  # By journal, those that its epoch may name.
        self.stamps = Counter()  # By run, as etcd has them.
        self.excuses = set()  # An error that names one of these is the right answer to a fault.
        self.failed_shards = 0  # With an excuse.
        # By journal and by the resets before them, so that gaps take no room.
        self._bytes, self._stored = defaultdict(Journal), defaultdict(Journal)
        self._registers = {}  # As they were acknowledged, by (journal, end).
        self._owed = []  # The (journal, begin, end) of acknowledged appends.
        self._shared = Counter()

    def saw_bytes(self, journal, offset, data):
        """For all that a reader or the store is given."""
        resets, since = divmod(offset, STRIDE)
        if data and (at := self._bytes[journal, resets].add(since, data)) is not None:
            where = f"{journal} at {offset + at - since}"
            self._world.anomaly("two contents", f"{where}: {data[at - since :][:80]!r}")
        if data and (end := offset + len(data)) > (shared := self._on_every_replica(journal)):
            self._world.anomaly("shown too early", f"{journal} to {end}, replicated to {shared}")

    def _on_every_replica(self, journal):
        """A newcomer is no replica of what came before it, until it is first synchronised."""
        for route, proposed in self.routes[journal].items():
            ends = [self.held[process, journal] for process in route]
            if self._shared[journal]:
                ends = [*filter(None, ends)] or [0]
            self._shared[journal] = max(self._shared[journal], min(proposed, *ends))
        return self._shared[journal]

    def led(self, journal, route, end):
        self.routes[journal][route] = max(self.routes[journal][route], end)

    def joined(self, process, journal):
        self._on_every_replica(journal)  # While what it held before still counts.
        self.held[process, journal] = 0

    def acknowledged(self, journal, end, hosts, replication):
        if len(hosts) < replication or self._on_every_replica(journal) < end:
            self._world.anomaly("not on every replica", f"{journal} to {end}, with {hosts}")

    def appended(self, commit, content, due, registers_before, registers):
        """`due` is where the acknowledged appends ended when this one reached its primary."""
        journal, begin, end = commit.journal, commit.begin, commit.end
        if begin < due:
            self._world.anomaly("offset used again", f"{journal} went on from {begin}, not {due}")
        if self._registers.get((journal, begin), registers_before) != registers_before:
            self._world.anomaly("fence lost", f"{journal} at {begin} has {registers_before}")
        self._registers[journal, end] = registers
        self.ends[journal] = max(self.ends[journal], end)
        if content:
            self._owed.append((journal, begin, end))
            self.saw_bytes(journal, begin, content)

    def may_skip(self, journal, begin, end):
        """Only after a reset, and only over acknowledged bytes that a fault has destroyed."""
        owed = (each[1:] for each in self._owed if each[0] == journal)
        return journal in self.reset and not any(low < end and begin < high for low, high in owed)

    def check_all_stored(self):
        if missing := [each for each in self._owed if not self._is_stored(*each)]:
            self._world.anomaly(
                "bytes lost", "the store lacks {} from {} to {}".format(*missing[0])
            )

    def has_only_its_tail_unstored(self, journal):
        """A condition that holds just after a later append. Any other loss would leave a hole."""
        seen = [self.ends[journal]]

        def holds():
            if seen[-1] == self.ends[journal]:
                return False
            seen.append(self.ends[journal])
            owed = sorted(each for each in self._owed if each[0] == journal)
            stored = [self._is_stored(*each) for each in owed]
            return stored == sorted(stored, reverse=True)

        return holds

    def lose_tail(self, journal):
        self._owed = [each for each in self._owed if each[0] != journal or self._is_stored(*each)]
        self.commits = [commit for commit in self.commits if commit[0] != journal]

    def is_last_disk(self, disk):
        """Of a journal's last route, or of a route that took bytes which are not yet stored."""
        routes = [route for routes in self.last_routes.values() for route in routes]
        routes += [r for name, end, r in self.commits if not self._is_stored(name, end - 1, end)]
        return any(
            {each.disk for each in route if not each.disk.is_lost} == {disk} for route in routes
        )

    def _is_stored(self, journal, begin, end):
        return self._stored[journal, begin // STRIDE].has(begin % STRIDE, end % STRIDE)

    def is_excused(self, error):
        is_excused = any(excuse in str(error) for excuse in self.excuses)
        self.reached["loud failures"] += is_excused
        return is_excused

    def shard_failed(self, host, error):
        if self.is_excused(error) or "reset-head" in error:
            self.failed_shards += 1
        else:
            self._world.anomaly("shard failed", f"{host}: {error}")

    def log_was_durable(self, log, taken_at, end):
        if any(taken_at < later <= end for later in self.takeovers[log]):
            self._world.anomaly("deposed primary committed", f"{log} to {end}")

    def committed(self, host):
        if host in self.on_commit:
            self.on_commit[host]()

    def saw_output(self, topic, step):
        steps = self.outputs[topic, step.key]
        number, stamp = (steps[-1].number, steps[-1].stamp) if steps else (0, 0)
        due = [
            later
            for later in self.published[step.key]
            if later > number and (later == step.number or later not in self.doubted)
        ]
        if due[:1] != [step.number] or step.previous != stamp:
            self._world.anomaly("not exactly once", f"{topic}: {step} after {steps[-1:]}")
        steps.append(step)

    def asked_for_reset(self, journal, replication):
        if len(self.ousted) < replication:
            self._world.anomaly("needless reset", f"{journal}, with only {self.ousted} gone")

    def check_answers(self):
        kept = {(*place, step.stamp) for place, steps in self.outputs.items() for step in steps}
        if undone := sorted(answer for answer in self.answers - kept if answer[2]):
            self._world.anomaly("answer undone", undone[0])

    def count_rolled_back_outputs(self):
        written = b"".join(known.content for known in self._bytes.values())
        kept = {step.stamp for steps in self.outputs.values() for step in steps}
        return len(set(map(int, re.findall(rb'"stamp":(\d+),', written))) - kept)

    def stored(self, journal, name, blob):
        fragment = parse_path(journal, name)
        content = b"".join(decompress(fragment.codec, io.BytesIO(blob)))
        self.saw_bytes(journal, fragment.begin, content)
        self._stored[journal, fragment.begin // STRIDE].add(fragment.begin % STRIDE, content)
        self.commits = [
            commit
            for commit in self.commits
            if not (commit[0] == journal and fragment.begin < commit[1] <= fragment.end)
        ]

    def holes(self):
        """Appends that were never acknowledged, that peers moved past, and whose holders died."""
        return [
            (journal, end)
            for journal, end, _ in self.commits
            if (journal, end) in self.skipped_to - self.acknowledged_ends
            and all(process.dead for process in self.holders[journal, end])
        ]

    def hold_last_copy(self, victims):
        return any(
            all(process.dead or process in victims for process in route)
            for _, _, route in self.commits
        )
