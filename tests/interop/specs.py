from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import from_seconds
from gazette.protocol.labels import label_set


def creation(name, *, replication=1, codec=pb.NONE, store="file:///", length=1024, **labels):
    fragment = pb.JournalSpec.Fragment(
        length=length, compression_codec=codec, stores=[store], refresh_interval=from_seconds(1)
    )
    spec = pb.JournalSpec(
        name=name, replication=replication, fragment=fragment, labels=label_set(labels)
    )
    return pb.ApplyRequest.Change(upsert=spec)


def as_yaml(name, **fragment):
    extra = "".join(f", {key}: {value}" for key, value in fragment.items())
    return (
        f"name: {name}\nreplication: 1\nlabels: [{{name: team, value: shop}}]\n"
        "fragment: {length: 1024, compression_codec: GZIP, stores: ['file:///'],"
        f" refresh_interval: 1s{extra}}}\n"
    )


async def read(client, journal, *args, **options):
    return b"".join([chunk.data async for chunk in client.read(journal, *args, **options)])
