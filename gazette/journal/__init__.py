"""The byte-level client: appends, reads, lists and routing.

Start with `client.py`. It picks a broker with `routing.py`, and calls it through `appending.py` or
`reading.py`. `appender.py` queues appends in order and merges them.
"""
