"""Every fuzz target, without atheris, on its seeds and on the inputs that once failed."""

import pytest

from tests.fuzz.catalog import TARGETS
from tests.fuzz.findings import FINDINGS


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_pass_and_some_are_accepted(name):
    target = TARGETS[name]
    accepted = [target.check(seed) for seed in target.seeds()]
    assert any(accepted)


@pytest.mark.parametrize(("name", "case"), [(n, case) for n in FINDINGS for case in FINDINGS[n]])
def test_an_input_that_once_failed(name, case):
    TARGETS[name].check(FINDINGS[name][case])
