"""Reverse-mode gradients of TE, as TE.

| file | holds |
|---|---|
| `_interface` | `gradient` and `grad`, and the checks of their arguments |
| `_backward` | the walk from the results to the inputs, and which rule each operation gets |
| `_derivatives` | the chain rule within one expression, down to each read of a tensor |
| `_transpose`, `_scatter` | from a read to the gradient of the tensor that it reads |
| `_reductions`, `_scans`, `_kernels` | the rules for reductions, for `te.scan`, and for externs |
| `_shifts` | the maximum that a softmax subtracts, which needs no gradient |
| `_lifting` | the loops of a PrimFunc as TE again |
"""

from ._backward import backward
from ._interface import distinct, grad, gradient, gradients, mapped
from ._lifting import tensors_of
