"""Go Gazette's state file: offsets, state and checkpoint, as three lines of JSON."""

import msgspec

from gazette.protocol import consumer_pb2 as cpb


class _State(msgspec.Struct, omit_defaults=True):
    last_ack: int = 0
    begin: int = 0


class _Producer(msgspec.Struct):
    id: bytes
    state: _State


class _Source(msgspec.Struct, omit_defaults=True, kw_only=True):
    read_through: int = 0
    producers: list[_Producer] | None


class _Checkpoint(msgspec.Struct, omit_defaults=True):
    sources: dict[str, _Source] | None = None
    ack_intents: dict[str, bytes] | None = None


def encode_file(state: bytes, checkpoint: cpb.Checkpoint) -> bytes:
    sources = {
        journal: _Source(
            read_through=source.read_through,
            producers=[
                _Producer(p.id, _State(p.state.last_ack, p.state.begin)) for p in source.producers
            ]
            or None,
        )
        for journal, source in sorted(checkpoint.sources.items())
    }
    offsets = {journal: source.read_through for journal, source in sources.items()}
    plain = _Checkpoint(sources or None, dict(sorted(checkpoint.ack_intents.items())) or None)
    return b"%b\n%b\n%b\n" % (msgspec.json.encode(offsets), state, msgspec.json.encode(plain))


def decode_file(content: bytes) -> tuple[bytes, cpb.Checkpoint]:
    """The state, still encoded, and the checkpoint. Raises ValueError or msgspec's errors."""
    offsets, state, encoded = content.splitlines()
    plain = msgspec.json.decode(encoded, type=_Checkpoint)
    checkpoint = cpb.Checkpoint(ack_intents=plain.ack_intents)
    for journal, source in (plain.sources or {}).items():
        checkpoint.sources[journal].read_through = source.read_through
        for producer in source.producers or ():
            added = checkpoint.sources[journal].producers.add(id=producer.id)
            added.state.last_ack, added.state.begin = producer.state.last_ack, producer.state.begin
    for journal, offset in (msgspec.json.decode(offsets, type=dict[str, int] | None) or {}).items():
        checkpoint.sources[journal].read_through = offset
    return state, checkpoint
