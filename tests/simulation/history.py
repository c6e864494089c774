"""What happened, judged as it happens. The name of an anomaly says which promise it breaks."""

import re
from collections import Counter, defaultdict

from gazette.fragment.names import parse_path


class History:
    def __init__(self, world):
        self._world = world
        self.reached = Counter()  # How often each state of interest came up.
        self.leases = {}  # The latest of each process.
        self.ousted = set()  # The brokers whose membership has ever ended.
        self.held = Counter()  # The greatest end that each (host, journal) has committed.
        self.commits = []  # Of (journal, end, the processes of its route), until stored.
        self.holders = defaultdict(list)  # The processes that committed each (journal, end).
        self.skipped_to = set()  # Each (journal, end) that a replica reached without the bytes.
        self.acknowledged_ends = set()  # Of appends with content.
        self.takeovers = defaultdict(list)  # The offsets at which each log changed hands.
        self.on_commit = {}  # What to do, by host.
        self.published = defaultdict(list)  # The numbers of each key, once sent.
        self.doubted = set()  # Those of them whose publishing failed, which may yet be written.
        self.outputs = defaultdict(list)  # By (topic, key), as a committed read gave them.
        self.answers = set()  # Of (topic, key, stamp).
        self._bytes = defaultdict(dict)

    def saw_bytes(self, journal, offset, data):
        known = self._bytes[journal]
        if bytes(map(known.setdefault, range(offset, offset + len(data)), data)) != data:
            self._world.anomaly("two contents", f"{journal} at {offset}: {data[:80]!r}")

    def acknowledged(self, journal, end, hosts, replication):
        behind = [host for host in hosts if self.held[host, journal] < end]
        if behind or len(hosts) < replication:
            self._world.anomaly("not on every replica", f"{journal} to {end}: {behind} of {hosts}")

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
        written = b"".join(bytes(known.values()) for known in self._bytes.values())
        kept = {step.stamp for steps in self.outputs.values() for step in steps}
        return len(set(map(int, re.findall(rb'"stamp":(\d+),', written))) - kept)

    def stored(self, journal, path):
        fragment = parse_path(journal, path)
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
