"""Label selectors: their text form, and which label sets they select."""

import itertools
import re
from collections.abc import Iterator

from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import sorted_set
from gazette.protocol.validation.fields import PATH_CHARACTERS, TOKEN_CHARACTERS, shown
from gazette.protocol.validation.labels import check_selector

_KEY = rf"(?P<name>[{TOKEN_CHARACTERS}]{{2,}})(?P<prefix>:prefix)?"
_VALUE = rf"[{PATH_CHARACTERS}]*"
_TERM = re.compile(
    rf" ?(?:(?P<absent>!) ?)?{_KEY}"
    rf"(?(absent)|(?: ?(?P<operator>!=|==|=) ?(?P<value>{_VALUE})"
    rf"| (?P<membership>in|notin|not in) ?\((?P<values>[^()\ud800-\udfff]+)\))?)"
    r" ?(?:,|\Z)"
)


def parse_selector(text: str) -> pb.LabelSelector:
    """Parse comma-separated terms, such as `team=ads, tier in (hot,warm), !retired`."""
    include: list[pb.Label] = []
    exclude: list[pb.Label] = []
    position = 0
    while position < len(text):
        term = _TERM.match(text, position)
        if term is None:
            raise InvalidInput(
                f"selector {shown(text)}: cannot read {shown(text[position:])}; a term looks like"
                " key, !key, key=value, key!=value, key in (a,b) or key notin (a,b)"
            )
        negated = term["absent"] or term["operator"] == "!=" or "not" in (term["membership"] or "")
        (exclude if negated else include).extend(
            pb.Label(name=term["name"], value=value, prefix=bool(term["prefix"]))
            for value in _values(term)
        )
        position = term.end()
    selector = pb.LabelSelector(include=sorted_set(include), exclude=sorted_set(exclude))
    try:
        check_selector(selector, "")
    except InvalidInput as error:
        raise InvalidInput(f"selector {shown(text)}: {error}") from None
    return selector


def _values(term: re.Match[str]) -> list[str]:
    if term["values"] is None:
        return [term["value"] or ""]
    listed = term["values"].removesuffix(",").split(",")
    return [value.removeprefix(" ").removesuffix(" ") for value in listed]


def format_selector(selector: pb.LabelSelector) -> str:
    included = _terms(selector.include, bare="", one="=", several="in")
    excluded = _terms(selector.exclude, bare="!", one="!=", several="notin")
    return ",".join([*included, *excluded])


def _terms(labels: pb.LabelSet, *, bare: str, one: str, several: str) -> Iterator[str]:
    keyed = sorted((x.name + (":prefix" if x.prefix else ""), x.value) for x in labels.labels)
    for key, pairs in itertools.groupby(keyed, key=lambda pair: pair[0]):
        values = [value for _, value in pairs]
        if values == [""]:
            yield bare + key
        elif len(values) == 1:
            yield key + one + values[0]
        else:
            yield f"{key} {several} ({','.join(values)})"


def matches(selector: pb.LabelSelector, labels: pb.LabelSet) -> bool:
    """Whether every included name has a match among the labels, and nothing excluded has."""
    values: dict[str, list[str]] = {}
    for label in labels.labels:
        values.setdefault(label.name, []).append(label.value)

    def has_match(wanted: pb.Label) -> bool:
        present = values.get(wanted.name, ())
        if wanted.prefix or not wanted.value:
            return any(value.startswith(wanted.value) for value in present)
        return wanted.value in present

    included = selector.include.labels
    unmatched = {x.name for x in included} - {x.name for x in included if has_match(x)}
    return not unmatched and not any(map(has_match, selector.exclude.labels))


def rewrite_prefix(selector: pb.LabelSelector) -> pb.LabelSelector:
    """A copy with each `prefix=p` turned into `name:prefix=p`, as List understands it."""

    def rewritten(labels: pb.LabelSet) -> pb.LabelSet:
        return sorted_set(
            pb.Label(name="name", value=label.value, prefix=True)
            if label.name == "prefix"
            else label
            for label in labels.labels
        )

    return pb.LabelSelector(
        include=rewritten(selector.include), exclude=rewritten(selector.exclude)
    )
