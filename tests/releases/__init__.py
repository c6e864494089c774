"""What earlier releases offered and stored still works.

Each folder `release-N` has samples that release N wrote, by the scripts in `making/`. Never remake
one to have a test pass: users have the same bytes.
"""
