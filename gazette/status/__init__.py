"""The read-only page at /debug/status.

Start with `page.py`, which serves the page and its JSON. Brokers and consumers each describe
themselves to it through `site.py`.
"""
