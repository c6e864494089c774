"""The first release's files, from git, and the frozen samples of every release."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

RELEASE = "3cc316e"
ROOT = Path(__file__).resolve().parents[2]
SAMPLES = Path(__file__).parent


def check_out(folder, *paths):
    try:
        git = ["git", "archive", RELEASE, *paths]
        archive = subprocess.run(git, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"it needs git, and a history that holds commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder


def unpack(sample, folder):
    with tarfile.open(SAMPLES / sample) as tar:
        tar.extractall(folder, filter="data")
