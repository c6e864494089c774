"""Read-committed delivery: each committed message once, and no other. It does no I/O.

Start with `rules.py`, which says which messages are committed. `sequencer.py` applies that to a
stream of bytes.
"""
