"""FileSource on a real S3 server."""

from datetime import timedelta
from urllib.parse import urlsplit

from gazette.connectors import FileSource
from tests.connectors.test_files import FORMATS, csv, orders
from tests.support.consumers import shards_at
from tests.support.outside.s3 import BUCKET, SECRET_KEY, s3_server
from tests.support.waiting import wait_until

__all__ = ["s3_server"]


def test_objects_come_once_through_changes_and_an_outage(s3_server, gazette_cluster):
    url = s3_server.store_url("inbox")
    prefix = urlsplit(url).path[1:]

    def put(name, content):
        s3_server.client.put_object(Bucket=BUCKET, Key=prefix + name, Body=content)

    def wait_for_ids(count):
        wait_until(lambda: len(list(client.read(orders))) >= count)
        assert sorted(order.id for order in client.read(orders)) == list(range(count))

    def status():
        return str(shards_at(gazette_cluster.consumer))

    for index, (name, write) in enumerate(FORMATS.items()):
        put(f"z é+/{name}", write(2 * index, 2 * index + 2))
    put("_SUCCESS", b"done")
    s3_server.client.put_object(Bucket=BUCKET, Key=f"{prefix[:-1]}x/a.csv", Body=csv(0, 1))
    path = url.replace("/?", "?")
    source = FileSource("objects", into=orders, path=path, interval=timedelta(milliseconds=50))
    client = gazette_cluster.run(source)
    wait_for_ids(10)

    put("a.csv", csv(10, 12))
    wait_for_ids(12)
    put("a.csv", csv(10, 13))
    wait_for_ids(13)
    put("a.csv", csv(11, 14))
    wait_until(lambda: "a.csv: it no longer begins with" in status())

    s3_server.stop()
    try:
        put("a.csv", csv(10, 15))
        wait_until(lambda: "cannot list its objects" in status())
        assert SECRET_KEY not in status()
    finally:
        s3_server.start()
    wait_for_ids(15)
    wait_until(lambda: not shards_at(gazette_cluster.consumer)[0]["notes"])

    put("done/a.csv", csv(10, 15))  # S3 renames by a copy and a deletion.
    s3_server.client.delete_object(Bucket=BUCKET, Key=prefix + "a.csv")
    wait_until(lambda: "done/a.csv: it has the records of a.csv" in status())
    wait_for_ids(15)
