"""An application's state as a DataFrame.

Start with `source.py`. Each task plays a shard's recovery log into a folder of its own, as a new
standby would (`copies.py`), and reads that copy. It writes nothing, and no consumer knows of it.
"""
