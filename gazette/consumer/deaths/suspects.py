"""Which call is to blame for a process's deaths. No I/O.

Being under way at a death proves nothing: a slow handler always is, and the next primary begins
with the same message. So blame takes a second death there, and evidence that it came from within.
"""

from collections.abc import Sequence

import msgspec

from gazette.allocator.whereabouts import Cause, Place, Sighting

# Without evidence, each retry waits twice as long. Kills from outside soon fall in a wait, which
# clears the suspect. One that dies this often, and never in a wait, is to blame.
_UNEXPLAINED_DEATHS = 8
_LONGEST_WAIT_SECONDS = 60.0
_MOST_SUSPECTS = 256

_EXPLANATIONS = {
    Cause.CRASH: "it crashed the interpreter",
    Cause.EXIT: "it called for the process to end",
    Cause.CRASH_ELSEWHERE: "another thread crashed the interpreter while it ran",
    Cause.MEMORY: "it was taking more and more memory",
    Cause.HANG: "it held the GIL until the lease was given up",
    None: "the process was killed while it ran",
}


class Suspect(msgspec.Struct, frozen=True, omit_defaults=True):
    place: Place
    deaths: int
    cause: Cause | None = None
    trace: str = ""
    guilty: bool = False

    @property
    def is_doubtful(self) -> bool:
        """An ordinary kill is the likeliest cause."""
        return self.deaths == 1 and not self.cause

    @property
    def wait_seconds(self) -> float:
        """Before it is tried again."""
        if self.guilty or self.cause or self.deaths < 2:
            return 0.0
        return min(2.0 ** (self.deaths - 2), _LONGEST_WAIT_SECONDS)

    def __str__(self) -> str:
        times = "a consumer" if self.deaths == 1 else f"{self.deaths} consumers in turn"
        verb = "killed" if self.guilty else "was under way at the death of"
        return f"{self.place} {verb} {times}: {_EXPLANATIONS[self.cause]}\n{self.trace}".rstrip()


def after_death(suspects: Sequence[Suspect], seen: Sighting | None) -> list[Suspect]:
    """The suspects once the primary has died where it was `seen`. That one comes last."""
    kept = [suspect for suspect in suspects if suspect.cause or suspect.guilty]
    if seen is None or seen.place is None:
        return kept
    for place in (*seen.also, seen.place):
        earlier = next((s for s in suspects if s.place.overlaps(place) and not s.guilty), None)
        kept = [other for other in kept if other is not earlier]
        kept.append(_accuse(place, earlier, seen))
    return kept[-_MOST_SUSPECTS:]


def _accuse(place: Place, earlier: Suspect | None, seen: Sighting) -> Suspect:
    if earlier is None:
        return Suspect(place, 1, seen.cause, seen.trace)
    deaths = earlier.deaths + 1
    # Suspects with a cause are retried one at a time, so it cannot be a neighbour's twice.
    proven = seen.cause is not None and (seen.cause.names_the_thread or bool(earlier.cause))
    guilty = place.count <= 1 and not seen.also and (proven or deaths >= _UNEXPLAINED_DEATHS)
    return Suspect(place, deaths, seen.cause, seen.trace, guilty)
