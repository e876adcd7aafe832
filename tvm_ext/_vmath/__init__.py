"""Elementary functions as vector code. TVM's own become a call to libm for each lane."""

from ._activations import decay, gelu
from ._exponential import at_least, at_most, erf, exp, expm1, log, real, sigmoid, softplus, tanh
from ._intrinsic import INTRINSICS, Formula, Intrinsic, is_formula, nesting
from ._stock import formula_of, has_formula, with_intrinsics
