"""The journal register that names the one author who may append to a log."""

import secrets

from gazette.protocol import broker_pb2 as pb

REGISTER = "author"
_DIGITS = "0123456789abcdefghijklmnopqrstuv"


def new_author() -> int:
    """A random, non-zero 32-bit id, which an application's seeding of `random` cannot repeat."""
    return 1 + secrets.randbelow(0xFFFFFFFF)


def fence_of(author: int) -> pb.LabelSet:
    text = ""
    while author:
        author, digit = divmod(author, len(_DIGITS))
        text = _DIGITS[digit] + text
    return pb.LabelSet(labels=[pb.Label(name=REGISTER, value=text)])


def held_by(author: int) -> pb.LabelSelector:
    return pb.LabelSelector(include=fence_of(author))


def unchanged_from(registers: pb.LabelSet) -> pb.LabelSelector:
    """Matches only while the fence is as in `registers`, be that unset."""
    if held := [label for label in registers.labels if label.name == REGISTER]:
        return pb.LabelSelector(include=pb.LabelSet(labels=held))
    return pb.LabelSelector(exclude=pb.LabelSet(labels=[pb.Label(name=REGISTER)]))
