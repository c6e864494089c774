"""gazctl topics ddl

`command.py` finds a topic's files and columns, `engine.py` makes the statements, and `engines.py`
has each engine's spelling.
"""
