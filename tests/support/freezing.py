"""Stops a process, and waits until it has stopped."""

import os
import signal


def freeze(process):
    """Threads run on for a moment after SIGSTOP. The parent is told once all have stopped."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
