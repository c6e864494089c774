"""Each Python block of these pages is a file of tests, and they must pass."""

import inspect
import re
import sys
import types
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
BLOCKS = {
    f"{page}-{number}": code
    for page in ("recipes", "testing")
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
    )
}


@pytest.mark.parametrize("name", BLOCKS)
def test_the_block_passes_its_own_tests(name, request, monkeypatch):
    module = types.ModuleType("recipe")
    monkeypatch.setitem(sys.modules, "recipe", module)
    exec(compile(BLOCKS[name], name, "exec"), vars(module))
    tests = [value for key, value in vars(module).items() if key.startswith("test_")]
    assert tests
    for test in tests:
        test(*map(request.getfixturevalue, inspect.signature(test).parameters))
