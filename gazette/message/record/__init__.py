"""What a topic records about itself in the cluster: its key, its mapping and its schema.

Start with `document.py`, the record and its labels. `rules.py` says what a program's `Topic` does
to it, and `binding.py` holds a writer to it. Nothing here does I/O.
"""
