import subprocess
import sys

from gazette.consumer.runtime import scratch_directory

DIES = """
import os, pathlib, sys
from gazette.consumer.runtime import scratch_directory
with scratch_directory(pathlib.Path(sys.argv[1])):
    os._exit(0)
"""


def test_a_dead_process_s_files_are_swept_and_a_live_one_s_are_kept(tmp_path):
    with scratch_directory(tmp_path) as live:
        subprocess.run([sys.executable, "-c", DIES, tmp_path], check=True)
        assert len(list(tmp_path.iterdir())) == 2
        with scratch_directory(tmp_path) as newer:
            assert set(tmp_path.iterdir()) == {live, newer}
    assert not list(tmp_path.iterdir())
