"""A sample of each fuzzer. docs/arithmetic.md says how to run more."""

import pytest

from tests.answers.fuzz import check_chain, check_relax, check_te, emulated
from tests.gpu import needs_emulator


@pytest.mark.parametrize(
    "first", [0, 20, *(pytest.param(n, marks=pytest.mark.full) for n in (10, 30))]
)
@pytest.mark.parametrize("check", [check_te, check_relax])
def test_random_programs_agree_with_numpy(check, first):
    assert sum(check(seed) for seed in range(first, first + 10)) >= 8


@pytest.mark.parametrize(
    "seed", [*range(15), *(pytest.param(n, marks=pytest.mark.full) for n in range(15, 150))]
)
def test_random_chains_agree_with_numpy(seed, caplog):
    assert check_chain(seed) and "partly" not in caplog.text


@needs_emulator
@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(6, 150, 6))]
)
@pytest.mark.parametrize("check", [check_te, check_relax])
def test_random_programs_on_emulated_cuda(check, first):
    assert sum(emulated(check, seed) for seed in range(first, first + 6)) >= 3
