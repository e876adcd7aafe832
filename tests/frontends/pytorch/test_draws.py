"""Every converter beside PyTorch, with seeded random arguments, dtypes and dynamic sizes."""

import os
import warnings

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install '.[torch]'")

from torch.utils import _pytree as pytree  # noqa: E402

from tvm_ext import compile_model  # noqa: E402
from tvm_ext.frontends._torch import _program, _table  # noqa: E402

from .choices import Draw  # noqa: E402
from .draws import DRAWS, RANDOM, RESULTS, UNDEFINED, WEIGHTED, resolved  # noqa: E402
from .running import assert_as_pytorch, exported  # noqa: E402

SEED = os.environ.get("TVM_EXT_DRAWS_SEED", "0")
QUICK = """div.Tensor_mode ge.Scalar index_put scatter_reduce.two max.dim convolution avg_pool2d
    _upsample_bilinear2d_aa.vec gru.input normal.Tensor_float"""
# test_calls.py has these, whose arguments or results are no tensors.
IN_PROGRAMS = {
    *("higher_order.cond", "higher_order.while_loop", "torchvision.roi_align"),
    *("_assert_scalar", "_assert_async.msg", "_assert_tensor_metadata"),
    *("sym_size.int", "_local_scalar_dense", "tvm_ext.jit"),
    *("convolution_backward", "_scaled_dot_product_flash_attention_for_cpu"),  # in test_backend.py
}


class Call:
    """One drawn call, as a function of its tensors."""

    def __init__(self, name, seed):
        self.name, self.draw = name, Draw(f"{name} {seed}")
        *args, kwargs = given = DRAWS[name](self.draw)
        given = (args, kwargs) if isinstance(kwargs, dict) else (given, {})
        self.leaves, self.tree = pytree.tree_flatten(given)
        self.inputs = [x for x in self.leaves if torch.is_tensor(x)]
        self.wanted = self(iter([x.clone() for x in self.inputs]))

    def __call__(self, tensors):
        leaves = [next(tensors) if torch.is_tensor(x) else x for x in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.tree)
        return pytree.tree_leaves(resolved(self.name)(*args, **kwargs))[: RESULTS[self.name]]

    def dynamic_axes(self):
        chances = [0.6, *[0.6 * (self.name not in WEIGHTED)] * len(self.inputs)]
        pairs = zip(self.inputs, chances, strict=False)
        return [[a for a in range(x.dim()) if self.draw.flag(chance)] for x, chance in pairs]

    def __str__(self):
        shown = [f"{x.dtype}{list(x.shape)}" if torch.is_tensor(x) else x for x in self.leaves]
        return f"{self.name}{pytree.tree_unflatten(shown, self.tree)}"


def accepted(name, count):
    """`count` calls that PyTorch takes."""
    for attempt in range(60 * count):
        try:
            call = Call(name, f"{SEED} {attempt}")
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
            continue
        yield call
        if not (count := count - 1):
            return
    pytest.fail(f"PyTorch refuses nearly every draw of {name}")


def together(calls, is_dynamic):
    def function(*inputs):
        tensors = iter(inputs[1:])
        return [y for call in calls for y in call(tensors)]

    inputs = [torch.zeros(1), *(x for call in calls for x in call.inputs)]
    axes = [axes for call in calls for axes in call.dynamic_axes()]
    return exported(function, *inputs, dynamic=[[], *axes] if is_dynamic else None), inputs


def compare(call, ours):
    if call.name not in RANDOM | UNDEFINED:
        return assert_as_pytorch(ours, call.wanted, str(call))
    [x], [y] = ours, [y.numpy() for y in call.wanted]
    assert (x.dtype, x.shape) == (y.dtype, y.shape), str(call)
    for statistic in (np.mean, np.std) if call.name in RANDOM else ():
        ours, theirs = (statistic(z.astype("float64")) for z in (x, y))
        assert ours == pytest.approx(theirs, abs=0.05 * y.astype("float64").std()), str(call)


def check_draws(name, count, is_dynamic, monkeypatch):
    used, convert = set(), _table.Converter.__call__

    def noting(converter, call, arguments):
        used.add(converter._function)
        return convert(converter, call, arguments)

    monkeypatch.setattr(_table.Converter, "__call__", noting)
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of degenerate draws, and of deprecated overloads
        calls = list(accepted(name, count))[is_dynamic * count // 2 :][: count // 2]
        print(*calls, sep="\n")  # pytest shows them if the check fails
        program, inputs = together(calls, is_dynamic)
    results = iter(pytree.tree_leaves(compile_model(program)(*inputs)))
    for call in calls:
        compare(call, [next(results) for _ in call.wanted])
    assert _table.converter_of(resolved(name))._function in used


@pytest.mark.parametrize("name", QUICK.split())
def test_a_few_draws(name, monkeypatch):
    check_draws(name, 4, False, monkeypatch)


@pytest.mark.full
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("name", DRAWS)
def test_draws(name, is_dynamic, monkeypatch):
    check_draws(name, 12, is_dynamic, monkeypatch)


def test_every_converter_has_draws():
    assert _program.converters
    names = {name.removeprefix("aten.").removesuffix(".default") for name in _table.CONVERTERS}
    assert names == DRAWS.keys() | IN_PROGRAMS
