import dataclasses

import pytest

import tvm_ext
from tests.gpu import needs_emulator
from tests.ops.families import OF_LARGE_DETECTORS
from tvm_ext.testing import SPECS, available_targets, check_op
from tvm_ext.testing._emulator import EMULATED


def row(name, dtype, target):
    # A schedule depends little on the dtype, and these take 10 to 20 s each.
    quick = (dtype == "float32" or name == "cbrt") and name not in ("box_clip", *OF_LARGE_DETECTORS)
    quick = quick and (target == "llvm" or name not in ("bipartite_match", "multiclass_nms"))
    marks = ([] if quick else [pytest.mark.full]) + ([needs_emulator] if target == EMULATED else [])
    return pytest.param(name, dtype, target, marks=marks)


ROWS = [
    row(name, dtype, target)
    for name, spec in SPECS.items()
    for dtype in spec.dtypes
    for target in dict.fromkeys(["llvm", EMULATED, *available_targets()])
]


def test_every_operator_has_a_row():
    assert sorted(SPECS) == sorted(tvm_ext.ops.__all__)


@pytest.mark.parametrize(("name", "dtype", "target"), ROWS)
def test_the_generic_checks(name, dtype, target):
    errors = SPECS[name].errors if dtype == "float32" else ()
    check_op(dataclasses.replace(SPECS[name], dtypes=[dtype], errors=errors), target)
