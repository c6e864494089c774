"""State in SQLite, captured as writes of pages.

Start with `store.py`. `guard.py` keeps applications from ending its transaction, and `capture.py`
records each commit in the recovery log.
"""
