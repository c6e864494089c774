"""What exists before a shard runs: the application's topics, shard specs and recovery logs.

Start with `wiring.py`, which finds the topics, and `provision.py`, which writes the specs.
`dealing.py` says which shard a journal belongs to, and `selectors.py` serves those that come later.
"""
