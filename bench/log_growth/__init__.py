"""Whether ten times the updates mean ten times the stored log, or the recovery time."""
