"""The commands of `gazctl shards`, each in the file of its name. `logs.py` prunes and recovers."""
