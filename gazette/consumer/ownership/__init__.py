"""What a shard does that has only a range of its journals' keys.

Start with `division.py`, which has it drop the rest of the state that it inherits. `sifting.py`
picks its messages, and `consent.py` says whether an application can be split at all.
"""
