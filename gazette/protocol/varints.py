"""Protobuf's variable-length integers, for the few fields that we encode by hand."""


def varint(value: int) -> bytes:
    if value <= 0x7F:
        return value.to_bytes()
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def read_varint(raw: bytes, at: int) -> tuple[int, int]:
    """Its value and its end. The value is -1 if it is long or cut off: the library can judge."""
    value = shift = 0
    for byte in raw[at : at + 5]:
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return value, at
    return -1, at
