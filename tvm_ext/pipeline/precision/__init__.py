"""`precision="bfloat16"`, and weights that stay as narrow in memory as their values are."""

from ._choice import FLOAT32, PRECISIONS, checked_precision, precision_of, with_precision
from ._products import narrow_products
from ._tensors import narrow_tensors
