"""Whether a process's use of resources stayed flat, or at least within a bound. No I/O."""

from statistics import median

from tests.soak.usage import MIB, Usage

FEWEST_SAMPLES = 18
# Spools and write-ahead logs fill and empty, and pools of threads and connections breathe.
FLAT = Usage(memory=4 * MIB, descriptors=12, threads=3, disk=1 * MIB)


def level(samples):
    return Usage(*map(median, zip(*samples, strict=True)))


def final_level(samples):
    return level(samples[-(len(samples) // 6) :])


def peak(samples):
    return Usage(*map(max, zip(*samples, strict=True)))


def drift(samples):
    """From the third sixth of a run to its last. The first third warms caches and pools."""
    if len(samples) < FEWEST_SAMPLES:
        raise ValueError(f"{len(samples)} samples are too few to judge; run for longer")
    sixth = len(samples) // 6
    return _minus(final_level(samples), level(samples[2 * sixth : 3 * sixth]))


def surge(samples):
    """From the first sample to the peak."""
    return _minus(peak(samples), samples[0])


def excesses(growths, allowed):
    """A sentence for each resource of each process that grew by more than is allowed."""
    return [
        f"{name}: {resource} grew by {growth.shown(resource)}, past {allowed.shown(resource)}"
        for name, growth in growths.items()
        for resource in Usage._fields
        if getattr(growth, resource) > getattr(allowed, resource)
    ]


def _minus(later, earlier):
    return Usage(*(a - b for a, b in zip(later, earlier, strict=True)))
