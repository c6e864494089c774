"""Short texts: selectors, fragment names, path templates, durations and positions."""

from gazette.fragment.names import Fragment, parse_path
from gazette.fragment.templates import check_template, postfix_for
from gazette.message.position import Position
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import format_nanos, from_nanos, parse_nanos
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import format_selector, matches, parse_selector
from gazette.protocol.validation import is_clean_path
from tests.fuzz.target import Refusal, Target, text_of, words

LABELS = label_set({"team": "ads", "tier": ["hot", "warm"], "up": ".."})


def round_trips(parse, format):
    def check(data):
        with Refusal() as refused:
            parsed = parse(text_of(data))
        if not refused:
            assert parse(format(parsed)) == parsed
        return not refused

    return check


def check_selector(data):
    with Refusal() as refused:
        selector = parse_selector(text_of(data))
    if not refused:
        matches(selector, LABELS)
        # We print as Go does, and Go prints the value "=a" as key==a, which reads as "a".
        if not any(label.value.startswith("=") for label in selector.include.labels):
            assert parse_selector(format_selector(selector)) == selector
    return not refused


def fragment_of(path):
    fragment = parse_path("a/journal", path)
    assert is_clean_path(fragment.path) and fragment.length >= 0
    assert Fragment.from_proto(fragment.to_proto()) == fragment._replace(listed_name="")
    return fragment


def check_path_template(data):
    with Refusal() as refused:
        check_template(text := text_of(data))
    if refused:
        return False
    spec = pb.JournalSpec(name="a/journal", labels=LABELS)
    # A spec holds only UTF-8.
    spec.fragment.path_postfix_template = text.encode(errors="replace").decode()
    with Refusal():
        postfix = postfix_for(spec, Fragment("a/journal", 5, 2**63 - 1), 1_800_000_000.25, LABELS)
        assert is_clean_path(postfix) and len(postfix.encode()) <= 512
    return True


def seeds(*texts):
    return lambda: [text.encode() for text in texts]


TARGETS = [
    Target(
        "selectors",
        check_selector,
        seeds("team=ads, tier in (hot,warm), !retired", "name:prefix != a/, é1 not in (b, c,)"),
        (*words(":prefix == != ! , ( ) é"), b" in (", b" notin ("),
    ),
    Target(
        "fragment-names",
        round_trips(fragment_of, lambda fragment: fragment.path.removeprefix("a/journal/")),
        seeds(Fragment("", 1, 99, codec=pb.GZIP, postfix="day=3").path, f"0-F-{'A' * 40}.Snappy"),
        words(".raw .zst .gzod ../ // 7fffffffffffffff"),
    ),
    Target(
        "path-templates",
        check_path_template,
        seeds(
            'date={{ .Spool.FirstAppendTime.Format "2006-01-02T15.000Z07" }}',
            '{{- .JournalSpec.LabelSet.ValueOf "up" -}} /{{/* why */}}',
            '{{ if lt .Spool.Begin 9 }}a{{ else if not (eq "a" `b`) }}b{{ else }}c{{ end }}',
            '{{ .Spool.FirstAppendTime.Month | printf "%s-%02d-%x" "a" 3 | and 1 | or 0 }}',
        ),
        words(r"{{ }} if else end printf %v %+5.2d %-9s \ud800 .Spool.End .Spool.CompressionCodec"),
        max_length=2100,
    ),
    Target(
        "durations",
        round_trips(lambda text: from_nanos(parse_nanos(text)).ToNanoseconds(), format_nanos),
        seeds("1h30m0.5s", "-.25ms", "0", "7d1µs3ns"),
        words("ns us µs ms h d 9223372036854775807"),
    ),
    Target(
        "positions",
        round_trips(Position.parse, str),
        seeds("clicks/part-000:120, clicks/part-001;meta:64", ""),
        words(": , 999999999999999999"),
    ),
]
