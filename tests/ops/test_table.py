import dataclasses

import pytest

import tvm_ext
from tvm_ext.testing import SPECS, available_targets, check_op

ROWS = [(name, dtype) for name, spec in SPECS.items() for dtype in spec.dtypes]


def test_every_operator_has_a_row():
    assert sorted(SPECS) == sorted(tvm_ext.ops.__all__)


@pytest.mark.parametrize("target", available_targets())
@pytest.mark.parametrize(("name", "dtype"), ROWS)
def test_the_generic_checks(name, dtype, target):
    check_op(dataclasses.replace(SPECS[name], dtypes=[dtype]), target)
