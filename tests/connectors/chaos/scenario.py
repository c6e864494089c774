"""What a campaign needs to know about one outside system. Every method may block."""

from typing import ClassVar

BUG = "CHAOS_BUG"
"""The variable that names the bug which an application's module is to plant in itself."""


class Scenario:
    outside: ClassVar[str]
    """The system's name."""
    applications: ClassVar[dict[str, str]]
    """By name, each as `gazette run` takes it."""
    pausing: ClassVar[tuple[str, ...]] = ()
    """Those that call `pause_if_asked`."""
    bugs: ClassVar[dict[str, tuple[str, str]]]
    """By name: the application and the kind of fault that bring it out."""

    def __init__(self, directory):
        self.directory = directory

    def start(self):
        """Start the outside system, and return the applications' environment variables."""
        raise NotImplementedError

    def begin(self, broker):
        """Our cluster is up, with that broker's URL. Start the load."""
        raise NotImplementedError

    def kill(self):
        """Kill the outside system with SIGKILL, and start it again."""
        raise NotImplementedError

    def freeze(self, seconds):
        raise NotImplementedError

    def progress(self):
        """A number that grows whenever something comes out at the far end."""
        raise NotImplementedError

    def anomalies(self):
        """What is known to be wrong so far."""
        return []

    def finish(self):
        """End the load and let it drain. Returns the anomalies, and a line on what was checked."""
        raise NotImplementedError

    def close(self):
        """Stop everything, however far it has come."""
        raise NotImplementedError
