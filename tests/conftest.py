import os
import signal

import pytest
from hypothesis import HealthCheck, settings

# Brokers would import this in a thread. That calls ast.parse, which in early releases of Python
# 3.11 can fail if another thread is parsing too.
import gazette.allocator.solver  # noqa: F401

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"

# No deadlines: speed belongs in benchmarks.
settings.register_profile("default", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile("long", settings.get_profile("default"), max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "default"))


def reset_signals():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


# A shell's background job starts with SIGINT ignored, and would pass that on to what tests start.
reset_signals()


@pytest.fixture(autouse=True)
def default_signals():
    """A closed uvloop leaves handlers that swallow signals, and a Spark session leaves its own."""
    reset_signals()
