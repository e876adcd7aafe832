import pytest

from tvm_ext import compile_model

from .random_flows import check_program


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(4, 80))]
)
def test_random_program(seed):
    check_program(seed, compile_model)
