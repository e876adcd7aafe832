"""Exporting a function, and comparing our model of it with PyTorch."""

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tvm_ext import compile_model

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(function, *inputs, dynamic=None):
    """`dynamic` lists, for each input, the axes that stay dynamic if PyTorch can leave them so."""
    shapes = dynamic and (tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in dynamic),)
    copies = tuple(x.clone() for x in inputs)
    return torch.export.export(Calling(function), copies, dynamic_shapes=shapes)


def assert_as_pytorch(got, wanted, note=""):
    wanted = [x.detach().numpy() for x in pytree.tree_leaves(wanted) if x is not None]
    for ours, theirs in zip(pytree.tree_leaves(got), wanted, strict=True):
        tolerance = TOLERANCES.get(theirs.dtype.name, 0)
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1) if tolerance else 0
        margin = tolerance * float(largest) / 10
        np.testing.assert_allclose(ours, theirs, tolerance, margin, err_msg=note, strict=True)


def check(function, *inputs, dynamic=None, also=()):
    """The model, which has agreed with `function` on `inputs` and on each tuple in `also`."""
    model = compile_model(exported(function, *inputs, dynamic=dynamic))
    for given in (inputs, *also):
        assert_as_pytorch(model(*(x.clone() for x in given)), function(*(x.clone() for x in given)))
    return model
