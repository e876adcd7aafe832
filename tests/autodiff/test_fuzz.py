import pytest

from tests.autodiff.fuzz import check

FOUND_FAULTS = [15, 31, 90, 137, 216]


@pytest.mark.parametrize("seed", [*range(15), *FOUND_FAULTS])
def test_a_random_program(seed):
    check(seed)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(100, 400))
def test_more_random_programs(seed):
    check(seed)
