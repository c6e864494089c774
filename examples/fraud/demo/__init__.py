"""`make fraud`: the whole pipeline through a kill and a split, checked by Spark."""
