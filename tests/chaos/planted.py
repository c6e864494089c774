"""Shows that the checker can fail: each bug is caught, and its schedule is clean without it."""

import shutil
import tempfile
from pathlib import Path

from tests.chaos.bugs import BUGS, SCHEDULES
from tests.chaos.cluster import services
from tests.chaos.run import run

# No schedule here waits for a lease to run out, and a deposed member works on for as long.
_LEASE = 12
_BOUND_SECONDS = 30


async def hunt(names, keep):
    """The exit status."""
    if unknown := [name for name in names if name not in BUGS]:
        return f"there is no bug {unknown[0]}; choose from {', '.join(BUGS)}"
    names, caught, clean = names or list(BUGS), 0, 0
    schedules = list(dict.fromkeys(BUGS[name].schedule for name in names))
    async with services() as shared:
        for schedule in schedules:
            print(f"{schedule}:")
            clean += await _try(shared, schedule, None, keep)
            for name in names:
                if BUGS[name].schedule == schedule:
                    caught += await _try(shared, schedule, name, keep)
    print(f"{caught} of {len(names)} bugs caught; {clean} of {len(schedules)} schedules clean")
    return int(caught < len(names) or clean < len(schedules))


async def _try(shared, schedule, name, keep):
    """Whether the checker found what it should."""
    directory = Path(tempfile.mkdtemp(prefix=f"gazette-chaos-{name or 'control'}-"))
    options = {"lease": _LEASE, "bound": _BOUND_SECONDS, "bug": name, "say": lambda _: None}
    outcome = await run(shared, directory, SCHEDULES[schedule], **options)
    rules = outcome.verdict.rules
    is_right = not outcome.void and (BUGS[name].rule in rules if name else not rules)
    found = outcome.void or ", ".join(rules) or "no anomaly"
    wanted = f"; expected {BUGS[name].rule if name else 'none'}" * (not is_right)
    print(f"  {name or 'without a bug'}: {found}{wanted}")
    if is_right and not keep:
        shutil.rmtree(directory)
    else:
        print(f"    the history and logs are in {directory}")
    return is_right
