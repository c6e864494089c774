"""Outputs of Go Gazette, kept outside the repository. Tests that need them skip without them."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def shared_path(name):
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is not beside this checkout")
    return path


def vector_path(name):
    return shared_path(f"vectors/{name}")


def vector_cases(name):
    return [json.loads(line) for line in vector_path(name).read_text().splitlines()]
