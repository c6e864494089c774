"""The blob stores of Amazon, Google and Azure, and HDFS. Each loads its library on first use.

Start with `s3.py`. `base.py` has what they share.
"""
