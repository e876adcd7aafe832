"""A model's constants as one block of memory, apart from its code.

Inside a library they would be in memory three times while it loads. In a NumPy array they also
get huge pages, where the system has them.
"""

import contextlib
import ctypes
from collections.abc import Iterable

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.target import Target

from ..pipeline import get_pipeline
from ..schedules._database import DatabaseLike
from ..schedules._targets import is_cpu
from ._compile import compile_scheduled
from ._threads import configure_threads

_ALIGNMENT = 64
_LEAST_BYTES = 1024  # smaller ones stay in the code, as each view costs a call


def _aligned(size: int) -> np.ndarray:
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size]


def block_of(pieces: Iterable[bytes], size: int) -> np.ndarray:
    """A block from its stored bytes, of which there must be `size`."""
    block, done = _aligned(size), 0
    for piece in pieces:
        block[done : done + len(piece)] = np.frombuffer(piece, np.uint8)
        done += len(piece)
    if done != size:
        raise EOFError("the constants end early")
    return block


def _separate(lowered: tvm.IRModule) -> tuple[tvm.IRModule, np.ndarray]:
    """A lowered CPU module whose `main` takes its constants as a last argument, and that block."""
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
        count = 4 * int(np.prod(tensor.shape))
        if str(tensor.dtype) != "float32" or count < _LEAST_BYTES:
            return constant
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
        data = np.from_dlpack(tensor).reshape(-1).view(np.uint8)
        block[offset : offset + data.size] = data
    return mod, block


def build(
    mod: tvm.IRModule, target: Target, database: DatabaseLike | None
) -> tuple[tvm.runtime.Executable, np.ndarray | None]:
    """Compile a Relax module. On the CPU, `main` then takes the block as its last argument."""
    configure_threads()
    lowered, block = get_pipeline(target, database=database)(mod), None
    if is_cpu(target):
        lowered, block = _separate(lowered)
    return compile_scheduled(lowered, target, relax_pipeline=None), block


def trim_heap() -> None:
    """Give back the memory of a compile's copies of the weights, which glibc would keep."""
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
