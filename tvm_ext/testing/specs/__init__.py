"""A row for each of our operators. Each file here lists its own in `ROWS`.

A reference is plain NumPy: slow, and independent of the kernels.
"""

import importlib
import pkgutil

from .._spec import OpSpec
from ._common import random_boxes

SPECS: dict[str, OpSpec] = {
    spec.name: spec
    for module in pkgutil.iter_modules(__path__)
    for spec in getattr(importlib.import_module(f"{__name__}.{module.name}"), "ROWS", ())
}
