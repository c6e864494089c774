"""What a journal's primary does with an append.

Start with `append.py`, which has the steps. `rules.py` has the decisions, without I/O.
"""
