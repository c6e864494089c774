"""The guide to FileSource, as a user follows it."""

import os
import shutil

import pytest

from tests.docs.pages import ROOT
from tests.support.consumers import http_get
from tests.support.dev import DevProcess
from tests.support.waiting import wait_until

MODULE = "examples.sales_files.app"


@pytest.mark.long
def test_files_count_once_through_a_kill(tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    apps = [f"{MODULE}:Takings", f"{MODULE}:sales_in"]
    with DevProcess(
        tmp_path / "dev", apps, cwd=ROOT, env=os.environ | {"INBOX": str(inbox)}
    ) as dev:

        def wait_for_total(total):
            url = f"{dev.consumer}/query/total?shop=north"
            wait_until(lambda: http_get(url)[1].strip() == f'"{total}"', f"a total of {total}")

        shutil.copy(ROOT / "examples/sales_files/monday.csv", inbox)
        wait_for_total("9.50")
        dev.kill()
        with (inbox / "monday.csv").open("a") as file:
            file.write("north,tea,3.50\n")
        dev.start()
        wait_for_total("13.00")
