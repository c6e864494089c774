"""When a file must be recorded afresh.

Hints need all of a log since the creation of its oldest live file. So a file that has grown old is
copied into the log again, in place of itself.
"""

from gazette.recoverylog.recorder import Recorder

LEAST_AGE_BYTES = 16 << 20

# Copying everything each time the log has grown this many times its size adds at most a third.
_AGE_PER_LIVE_BYTE = 4


def overdue_files(recorder: Recorder, least_age: int) -> list[str]:
    """The files behind which the log has grown too far, oldest first."""
    ages = recorder.ages()
    if max(ages.values(), default=0) <= least_age:
        return []
    limit = max(least_age, _AGE_PER_LIVE_BYTE * sum(recorder.files().values()))
    return sorted((path for path in ages if ages[path] > limit), key=lambda path: -ages[path])
