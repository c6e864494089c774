"""Assigns journals to brokers and shards to consumers.

Start with `membership.py`, one process's life in a cluster. One member runs `leader.py`, which asks
`solver.py` where each item belongs and moves it there by the safe steps of `converge.py`.
`keeper.py` and `witness.py` end the lease of a member that has died.
"""
