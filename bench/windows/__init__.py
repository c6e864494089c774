"""A count of bids in windows of each shape, beside Spark and Pathway."""
