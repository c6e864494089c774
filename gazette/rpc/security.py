"""How a process proves itself to its peers, and checks them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Security:
    """Taken by everything that dials or listens. `Security()` is plaintext, without tokens."""
