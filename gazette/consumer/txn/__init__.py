"""A primary's transactions, from input bytes to ACKs.

Start with `loop.py`. It takes input from `inbox.py`, has `processor.py` call the application, and
has `committer.py` make the result durable.
"""
