"""File operations in a journal: state machine, recorder, player and hints.

Start with `recorder.py`, which writes a log, and `player.py`, which reads one. `fsm.py` picks the
true history, and `handoff.py` has the rules by which a player becomes the recorder.
"""
