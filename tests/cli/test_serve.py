import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from gazette.cli.gazette import main
from gazette.cli.serve import serve
from tests.support.ports import free_port


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--broker.file-only"], "needs --broker.file-root"),
        (["--broker.file-root=/no/such/folder"], "does not exist"),
        (["--broker.id=b"], "zone or id"),
        (["--broker.zone=two words"], "zone or id"),
        (["--broker.default-store=file:///no-slash"], "must end in"),
        (["--broker.default-store=file:///"], "file root"),
        (["--etcd.lease=soon"], "soon"),
    ],
)
def test_a_bad_flag_is_refused_with_its_cause(flags, cause, monkeypatch):
    monkeypatch.setattr("gazette.cli.common.configure_logging", lambda *_: None)
    place = ["--broker.host=127.0.0.1", f"--etcd.address=http://127.0.0.1:{free_port()}"]
    result = CliRunner().invoke(main, ["serve", *place, *flags])
    assert result.exit_code in (1, 2)
    assert cause in result.output


def test_the_manual_has_every_flag():
    manual = (Path(__file__).parents[2] / "docs/brokers.md").read_text()
    documented = set(re.findall(r"--[a-z.-]+", manual))
    assert {option.opts[0] for option in serve.params} - documented == set()
