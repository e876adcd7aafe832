"""float64 constants that survive TVM's CUDA code generator."""

import math
from typing import Any

import numpy as np
import tvm_ffi
from tvm import tirx


def exact_doubles(root: Any) -> Any:
    """`root` with its bits in place of each float64 constant that TVM would print wrongly.

    TVM prints 15 digits after the point, which makes 1e-300 zero and spoils any polynomial.
    """

    def exact(constant: tirx.FloatImm) -> tirx.Expr:
        value = constant.value
        if str(constant.ty) != "float64" or math.isnan(value) or float(f"{value:.15f}") == value:
            return constant
        return tirx.reinterpret(
            "float64", tirx.const(np.array(value).view("int64").item(), "int64")
        )

    return tvm_ffi.structural_map(root, (tirx.FloatImm, exact))
