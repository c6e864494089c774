"""Rules for labels, label sets and selectors."""

import re
from collections.abc import Iterable

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import (
    CONTENT_TYPE,
    MESSAGE_SUBTYPE,
    MESSAGE_TYPE,
    SINGLE_VALUED,
    values_of,
)
from gazette.protocol.validation.fields import (
    InvalidField,
    check_path_characters,
    check_token,
    shown,
)

_MIME_TYPE = re.compile(r"[\w\-+.%]+(/[\w\-+.%]+)?", re.ASCII)


def check_label(label: pb.Label, at: str, *, in_selector: bool = False) -> None:
    check_token(label.name, f"{at}.name", 2, 64)
    check_path_characters(label.value, f"{at}.value", 0, 1024)
    if label.prefix and not in_selector:
        raise InvalidField(f"{at}.prefix", "is allowed only in selectors")


def check_label_set(labels: pb.LabelSet, at: str, *, in_selector: bool = False) -> None:
    previous = None
    for index, label in enumerate(labels.labels):
        here = f"{at}.labels[{index}]"
        check_label(label, here, in_selector=in_selector)
        if previous is not None:
            if (previous.name, previous.value) >= (label.name, label.value):
                raise InvalidField(
                    here, f"{label.name!r} is repeated, or out of order by name and value"
                )
            if previous.name == label.name and not previous.value:
                raise InvalidField(here, f"{label.name!r} has both an empty value and another")
        previous = label


def check_selector(selector: pb.LabelSelector, at: str) -> None:
    check_label_set(selector.include, f"{at}.include", in_selector=True)
    check_label_set(selector.exclude, f"{at}.exclude", in_selector=True)


def check_spec_labels(labels: pb.LabelSet, at: str, reserved: Iterable[str]) -> None:
    check_label_set(labels, at)
    for name in reserved:
        if values_of(labels, name):
            raise InvalidField(at, f"the label {name!r} is reserved for selectors; rename it")
    for name in SINGLE_VALUED:
        if len(values_of(labels, name)) > 1:
            raise InvalidField(at, f"the label {name!r} may have only one value")


def check_journal_labels(labels: pb.LabelSet, at: str) -> None:
    check_spec_labels(labels, at, reserved=("name", "prefix"))
    for content_type in values_of(labels, CONTENT_TYPE):
        if not _MIME_TYPE.fullmatch(content_type):
            raise InvalidField(at, f"the {CONTENT_TYPE} {shown(content_type)} is not a MIME type")
    for name, needed in ((MESSAGE_TYPE, CONTENT_TYPE), (MESSAGE_SUBTYPE, MESSAGE_TYPE)):
        if values_of(labels, name) and not values_of(labels, needed):
            raise InvalidField(at, f"the label {name!r} needs the label {needed!r} too")
