import json
from pathlib import Path

import pytest

from gazette.message import uuids


def test_every_line_gets_a_later_uuid_of_one_producer(offline):
    Path("one.csv").write_text("name\nann\nbob\n")
    Path("two.csv").write_bytes(b'\xef\xbb\xbf\r\nname\r\n\r\ncy,"100%"\r\ndi')
    rows = [r.split(",", 1) for r in offline("attach-uuids --skip-header one.csv two.csv").split()]
    assert [text for _, text in rows] == ["ann", "bob", 'cy,"100%"', "di"]
    stamps = [uuids.parse_stamp(uuid) for uuid, _ in rows]
    assert len({stamp.producer for stamp in stamps} - {uuids.NO_PRODUCER}) == 1
    assert {stamp.flags for stamp in stamps} == {uuids.OUTSIDE}
    assert [stamp.clock for stamp in stamps] == sorted({stamp.clock for stamp in stamps})


def test_a_template_places_the_fields_and_a_line_stays_text(offline):
    template = '{"uuid": "{{ .UUID }}", "%s": {{- .Line}}}\n'
    printed = json.loads(offline("attach-uuids --template", template, stdin='"{{.UUID}} %s"\n'))
    assert printed["%s"] == "{{.UUID}} %s"
    assert uuids.parse_stamp(printed["uuid"]) != uuids.UNSTAMPED


@pytest.mark.parametrize("template", ["{{.Other}}", '{{printf "%q" .Line}}', "{{.Line"])
def test_a_template_with_other_actions_is_refused(offline, template):
    assert "--template: only" in offline("attach-uuids --template", template, stdin="a\n", status=1)


def test_a_line_past_the_limit_is_named(offline):
    result = offline.result("attach-uuids --max-length 5", stdin="1234\n12345\n")
    assert (result.exit_code, result.stdout[36:]) == (1, ",1234\n")
    assert "<stdin>, line 2: is longer than the limit of 5 bytes" in result.stderr


def test_a_stamped_file_counts_once_however_often_it_is_appended(gazctl):
    gazctl.create("stamped", "a", content_type="text/csv")
    stamped = gazctl("attach-uuids", stdin="ann,1\nbob,2\n")
    for _ in range(2):
        gazctl("journals append -l prefix=stamped/", stdin=stamped)
    assert gazctl("journals read -l prefix=stamped/") == stamped * 2
    assert gazctl("journals read -l prefix=stamped/ --committed") == stamped
