import pytest

from tests.answers.fuzz import emulated
from tests.autodiff.fuzz import check
from tests.gpu import needs_emulator

FOUND_FAULTS = [15, 31, 90, 137, 216]


@pytest.mark.parametrize("seed", [*range(15), *FOUND_FAULTS])
def test_a_random_program(seed):
    check(seed)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(100, 400))
def test_more_random_programs(seed):
    check(seed)


@needs_emulator
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.full) for n in range(2, 60))]
)
def test_on_emulated_cuda(seed):
    emulated(check, seed)
