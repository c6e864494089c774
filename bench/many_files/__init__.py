"""What the files that a FileSource has finished add to each of its later commits."""
