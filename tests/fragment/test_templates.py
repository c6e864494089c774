from datetime import UTC, datetime

import pytest

from gazette.errors import InvalidInput
from gazette.fragment.names import Fragment
from gazette.fragment.templates import check_template, postfix_for
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set

TIME = datetime(2024, 3, 5, 17, 8, 9, 120000, UTC).timestamp()
T = ".Spool.FirstAppendTime"

# Go's text/template gives the same texts.
CASES = {
    "": "",
    'dt={{ T.Format "2006-01-02" }}/h={{T.Format `15`}}': "dt=2024-03-05/h=17",
    '{{ T.Format "06_1-2/002/Jan.January/Mon.Monday" }}': "24_3-5/065/Mar.March/Tue.Tuesday",
    '{{ T.Format "03-3-04-4-05-5PMpm/MST/Z0700/-0700" }}': "05-5-08-8-09-9PMpm/UTC/Z/+0000",
    '{{ T.Format "Month_2006/05.000/05.999" }}': "Month_2024/09.120/09.12",
    "{{T.Year}}/{{ T.Month }}/{{ T.Day }}/{{ T.Hour }}/{{ T.Unix }}": "2024/March/5/17/1709658489",
    '{{ printf "%02d-%.3s-%v-%x%%" T.Month T.Month T.Day .Spool.End }}': "03-Mar-5-ff%",
    '{{ .Spool.Begin | printf "%s%04d" "b" | printf "at=%s" }}': "at=b0016",
    "{{ .Spool.Journal }}/{{ .JournalSpec.Name }}/{{ .Spool.CompressionCodec }}": "a/j/a/j/GZIP",
    '{{ .JournalSpec.LabelSet.ValueOf "zone" }}/{{"author" | .Spool.Registers.ValueOf}}': "eu/ann",
    '/a/{{ .Spool.Registers.ValueOf "absent" }}/./b/': "a/b",
    "a \n{{- /* why }} */ -}} b {{- 1 -}} c": "ab1c",
    "{{ if lt T.Hour 12 }}am{{ else if and (ge T.Hour 12) (not 0) }}pm{{ else }}no{{ end }}": "pm",
    '{{ or (.JournalSpec.LabelSet.ValueOf "absent") "none" }}{{ eq T.Day 4 5 }}': "nonetrue",
}


def postfix(template, zone="eu"):
    spec = pb.JournalSpec(name="a/j", labels=label_set({"zone": zone}))
    spec.fragment.path_postfix_template = template
    fragment = Fragment("a/j", 16, 255, codec=pb.GZIP)
    return postfix_for(spec, fragment, TIME, label_set({"author": "ann"}))


@pytest.mark.parametrize(("template", "expected"), CASES.items())
def test_each_form_gives_its_folders(template, expected):
    template = template.replace("T.", f"{T}.")
    check_template(template)

    assert postfix(template) == expected


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("../up", "'..' parts"),
        ('{{ T.Format "15:04" }}', "holds ':'"),
        ('{{ T.Format "_2" }}', "holds ' '"),
        ("{{ if 1 }}a{{ else }}{{ .Spool.Other }}{{ end }}", ".Spool.Other is not supported"),
        ("{{ range .Spool.Begin }}a{{ end }}", "out of place"),
        ("{{ T.Format }}", "wrong arguments"),
        ("{{ T.Format 15 }}", "wrong arguments"),
        ("{{ T.Year 1 }}", "takes no arguments"),
        ('{{ printf "%d" "a" }}', "cannot format"),
        ('{{ printf "%999999999d" 1 }}', "cannot format"),
        ('{{ eq 1 "1" }}', "text with a number"),
        ("{{ if 1 }}a", "no {{ end }}"),
        ('{{ "a }}', "never closed"),
        ("{{ (1 }}", "brackets"),
        ("{{ }}", "lacks a value"),
        pytest.param("{{" + "(" * 1500 + "}}", "nests", id="deep"),
        pytest.param("a" * 513, "512 bytes", id="long"),
    ],
)
def test_a_bad_template_is_refused_with_its_cause(template, cause):
    with pytest.raises(InvalidInput, match="path template") as refusal:
        check_template(template.replace("T.", f"{T}."))

    assert cause in str(refusal.value)


def test_a_label_cannot_lead_out_of_the_journals_folder():
    with pytest.raises(InvalidInput, match=r"'\.\.' parts"):
        postfix('{{ .JournalSpec.LabelSet.ValueOf "zone" }}', zone="../../other")
