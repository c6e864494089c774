"""Journals whose fragments a test lays out by hand, in the store of a running broker."""

import hashlib
import itertools
import os

from pyspark.sql import types as T

from gazette.fragment.names import Fragment
from gazette.fragment.stores import Stores, write_fragment
from gazette.protocol import broker_pb2 as pb

N = T.StructType().add("n", T.LongType())


def struct(**fields):
    return T.StructType([T.StructField(name, kind) for name, kind in fields.items()])


def store(root, journal, appends, spans=None, *, codec=pb.GZIP, times=None):
    """A fragment for each span of appends, by default one each. Returns the appends' offsets."""
    offsets = [0, *itertools.accumulate(map(len, appends))]
    for first, last in spans or itertools.pairwise(range(len(offsets))):
        content = b"".join(appends[first:last])
        digest = hashlib.sha1(content).digest()
        fragment = Fragment(journal, offsets[first], offsets[last], digest, codec)
        write_fragment(Stores(root).get("file:///"), fragment, [content])
        if times:
            os.utime(root / fragment.path, (times[last - 1], times[last - 1]))
    return offsets


def rows_of(reader, tasks):
    return [row for task in tasks for batch in reader.read(task) for row in batch.to_pylist()]


def read(topic, schema=N, **options):
    """In this process. Without a schema, it takes the source's own."""
    source = topic.source(**{name: str(value) for name, value in options.items()})
    reader = source.reader(schema or source.schema())
    return rows_of(reader, reader.partitions())


def numbers(topic, **options):
    return [row["n"] for row in read(topic, **options)]
