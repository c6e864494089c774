"""The commands of `gazctl journals`, each in the file of its name.

`sources.py` and `destinations.py` are where `append` takes its bytes and `read` puts them.
"""
