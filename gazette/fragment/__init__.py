"""Fragment names, codecs, the index, and blob stores."""
