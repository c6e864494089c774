"""Freezes a process at a moment that is too brief to hit from outside."""

import os
import signal

REQUEST = "CHAOS_PAUSE_REQUEST"


def pause_if_asked():
    try:
        os.unlink(os.environ[REQUEST])
    except FileNotFoundError:
        return
    os.kill(os.getpid(), signal.SIGSTOP)
