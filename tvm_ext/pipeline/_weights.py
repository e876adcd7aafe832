"""A model's constants as one block of memory, apart from its code.

Inside a library they would be in memory three times while it loads. In a NumPy array they also
get huge pages, where the system has them, and a GPU gets them in one copy. The small ones go too:
once a module has run, TVM logs a warning for each tensor in it whenever it is saved or loaded.
"""

import math
from collections.abc import Iterable

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.ir.transform import Pass, PassContext, module_pass

_ALIGNMENT = 64


def _aligned(size: int) -> np.ndarray:
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size]


def weight_block(pieces: Iterable[bytes], size: int) -> np.ndarray:
    """A block from its stored bytes, of which there must be `size`."""
    block, done = _aligned(size), 0
    for piece in pieces:
        block[done : done + len(piece)] = np.frombuffer(piece, np.uint8)
        done += len(piece)
    if done != size:
        raise EOFError("the constants end early")
    return block


def _separate(lowered: tvm.IRModule) -> tuple[tvm.IRModule, np.ndarray]:
    """A lowered module whose `main` takes its constants as a last argument, and that block."""
    parameter = relax.Var("constants", relax.TensorType(dtype="uint8", ndim=1))
    views: dict[relax.Expr, relax.Var] = {}
    placed: list[tuple[int, tvm.runtime.Tensor]] = []
    bindings: list[relax.VarBinding] = []
    size = _ALIGNMENT  # never empty

    def call(kind: tvm.ir.Type, function: str, *arguments: relax.Expr) -> relax.Var:
        value = relax.Call(relax.ExternFunc(function), list(arguments), None, [kind])
        bindings.append(relax.VarBinding(relax.Var("constant", kind), builder.normalize(value)))
        return bindings[-1].var

    def replace(constant: tvm.ir.GenericConst) -> relax.Expr:
        nonlocal size
        tensor = constant.value
        if constant in views or not isinstance(tensor, tvm.runtime.Tensor):
            return views.get(constant, constant)
        count = math.prod(tensor.shape) * np.dtype(str(tensor.dtype)).itemsize
        place = (
            constant.ty.shape,
            tvm.ir.GenericConst(tensor.dtype, relax.AnyType()),
            tirx.const(size, "int64"),
        )
        view = call(constant.ty, "runtime.TVMTensorCreateView", parameter, *place)
        views[constant] = call(constant.ty, "vm.builtin.ensure_zero_offset", view)
        placed.append((size, tensor))
        size += count + -count % _ALIGNMENT
        return views[constant]

    builder, main = relax.BlockBuilder(), lowered["main"]
    body = tvm_ffi.structural_map(main.body, (tvm.ir.GenericConst, replace))
    body = relax.SeqExpr([relax.BindingBlock(bindings), *body.blocks], body.body)
    mod = lowered.clone()
    mod["main"] = relax.Function(
        [*main.params, parameter], body, main.ret_ty, main.is_pure, main.attrs
    )
    block = _aligned(size)
    block[:] = 0
    for offset, tensor in placed:
        data = tensor.numpy().reshape(-1).view(np.uint8)
        block[offset : offset + data.size] = data
    return mod, block


class SeparateWeights:
    """Asks the pipeline to take a module's constants out of its code, and then holds them."""

    block: np.ndarray | None = None  # `main` takes it as its last argument

    def as_pass(self) -> Pass:
        def separate(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
            mod, self.block = _separate(mod)
            return mod

        return module_pass(separate, opt_level=0, name="tvm_ext.SeparateWeights")
