"""Checks for any operator: ours, and yours.

spec = OpSpec(square, reference=np.square, dtypes=["float32", "int8"])

@pytest.mark.parametrize("target", available_targets())
def test_square(target):
    check_op(spec, target)
"""

from ._check import check_op
from ._compare import CheckError, bounds, difference
from ._run import available_targets
from ._samples import Sample, is_float, samples, with_nonfinite
from ._spec import OpSpec
from .specs import SPECS

__all__ = ["SPECS", "CheckError", "OpSpec", "available_targets", "check_op"]
