"""Pieces each journal together from all that anyone read of it. No offset has two contents."""

from collections import defaultdict


class Journal:
    def __init__(self):
        self.content = bytearray()
        self.is_known = bytearray()  # 1 for each offset that somebody has read.
        self.head = None  # Known only if the run got as far as its final read.

    def add(self, offset, data):
        """Returns the first offset at which the data contradicts what was read before, if any."""
        end = offset + len(data)
        for array in (self.content, self.is_known):
            array.extend(bytes(max(0, end - len(array))))
        known, held = self.is_known[offset:end], self.content[offset:end]
        if held != data and any(known):
            for index, byte in enumerate(data):
                if known[index] and held[index] != byte:
                    return offset + index
        self.content[offset:end], self.is_known[offset:end] = data, b"\1" * len(data)
        return None

    def has(self, begin, end):
        return end <= len(self.content) and all(self.is_known[begin:end])

    @property
    def prefix(self):
        """The bytes before the first offset that nobody has read."""
        gap = self.is_known.find(0)
        return bytes(self.content if gap < 0 else self.content[:gap])


def assemble(events, verdict):
    journals, final = defaultdict(Journal), defaultdict(Journal)
    # The final read goes first, so that the other rules judge what the journal came to hold.
    for read in sorted(events["read"], key=lambda read: read["via"] != "final"):
        name, offset, data = read["journal"], read["offset"], read["data"].encode("latin-1")
        if read["via"] == "final":
            final[name].add(offset, data)
        if (at := journals[name].add(offset, data)) is not None:
            one, other = data[at - offset :][:40], bytes(journals[name].content[at : at + 40])
            verdict.flag(
                "two-contents",
                f"{name} at {at} was {one!r} via {read['via']} at {read['at']} s, and {other!r}",
            )
    for head in events["head"]:
        name, offset = head["journal"], head["offset"]
        journals[name].head = offset
        if (readable := len(final[name].prefix)) < offset:
            verdict.flag("lost-bytes", f"{name} ends at {offset}, but has a hole at {readable}")
        if (shown := len(journals[name].content)) > offset:
            verdict.flag("lost-bytes", f"{name} ends at {offset}, but was read up to {shown}")
    return journals
