"""Checks for any operator: ours, and yours.

@parametrize(OpSpec(square, reference=np.square, dtypes=["float32", "int8"]))
def test_square(case):
    case.check()
"""

from ._cases import Case, check_op
from ._compare import CheckError, bounds, difference
from ._gradient import check_grad
from ._pytest import parametrize
from ._reference import answer
from ._run import available_targets
from ._samples import Sample, samples
from ._spec import OpSpec
from ._values import with_nonfinite
from .specs import SPECS, random_boxes

__all__ = [
    "SPECS",
    "Case",
    "CheckError",
    "OpSpec",
    "available_targets",
    "check_grad",
    "check_op",
    "parametrize",
]
