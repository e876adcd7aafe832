"""A sample of the sweep over operators and dtypes. docs/arithmetic.md says how to run it all."""

import numpy as np
import pytest
import tvm

from tests.answers.running import DTYPES
from tests.answers.sweep import ROWS, check

# They move data between devices, or read a tensor's type and not its elements.
_NOT_ARITHMETIC = ("ccl.", "dist.", "inspect.", "shape_to_tensor", "grad.start_", "grad.end_")


def test_every_operator_that_relax_lowers_has_a_row():
    operators = map(tvm.ir.Op.get, tvm.ir.Op.list_op_names())
    lowered = {op.name.removeprefix("relax.") for op in operators if op.get_attr("FLegalize")}
    missing = lowered - {row[0] for row in ROWS["relax"]}
    assert not {name for name in missing if not name.startswith((*_NOT_ARITHMETIC, "tvm_ext."))}


@pytest.mark.parametrize("form", ROWS)
def test_a_sample_is_right_or_refused_by_name(form):
    rng = np.random.default_rng(0)
    rows = [ROWS[form][n] for n in rng.choice(len(ROWS[form]), 30, replace=False)]
    outcomes = [check(form, row, str(rng.choice(DTYPES))) for row in rows]
    assert outcomes.count("right") >= 15


@pytest.mark.parametrize(
    ("form", "name", "dtype", "outcome"),
    [
        ("relax", "sort", "bfloat16", "right"),
        ("relax", "median", "uint8", "right"),
        ("topi", "argsort", "bool", "right"),
        ("topi", "topk", "int8", "right"),
        ("topi", "stft", "int32", "refused"),
        ("topi", "slice_scatter", "float32", "right"),
        ("topi", "vision.non_max_suppression", "float32", "right"),
        ("topi", "cosh", "float32", "right"),
        ("topi", "exp", "int8", "refused"),
        ("relax", "collapse_sum_like", "bool", "right"),
        ("topi", "nn.bitserial_dense", "uint32", "right"),
    ],
)
def test_calls_that_tvm_fails_on(form, name, dtype, outcome):
    row = next(row for row in ROWS[form] if row[0] == name)
    assert check(form, row, dtype) == outcome
