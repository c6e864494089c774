"""Keeps, of the workload's history, just enough to tell whether each event counted once."""

from collections import Counter

from tests.chaos.history import History


class Counts(History):
    def __init__(self):
        super().__init__()
        self.published, self.delivered = Counter(), Counter()
        self._final = {}
        self._exits = []

    def record(self, kind, /, **fields):
        if kind == "publish":
            self.published.update(fields["ids"])
        elif kind == "delivered":
            self.delivered[fields["id"]] += 1
        elif kind == "answer" and fields["final"]:
            self._final[fields["stage"], fields["key"]] = fields["count"]
        elif kind == "exited":  # A restart would hide a leak.
            self._exits.append(f"{fields['member']} exited with status {fields['status']}")

    def findings(self, stages):
        events, found = self.published.total(), [*filter(None, [self.alarm]), *self._exits]
        if lost := (self.published - self.delivered).total():
            found.append(f"{lost} of {events} events never reached the ledger")
        if extra := (self.delivered - self.published).total():
            found.append(f"{extra} entries of the ledger are repeats, or of no event")
        for stage in stages:
            counted = sum(count for (name, _), count in self._final.items() if name == stage)
            if counted != events:
                found.append(f"{stage} counted {counted} of {events} events")
        return found
