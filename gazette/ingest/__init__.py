"""Gets the records of a file, a request or a DataFrame into a topic.

`files.py` reads a file as JSON lines, `placing.py` checks those and finds their partitions, and
`writes.py` commits them once. The first two know nothing of brokers.
"""
