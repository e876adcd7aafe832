"""The host's side of an emulated function.

TVM lowers the function as for any GPU. Its host code, with its checks, workspaces and launches,
runs as it would there, but on CPU memory. It looks its kernels up by name, and finds ours.
"""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx
from tvm.target import Target
from tvm.tirx.compilation_pipeline import PIPELINE_MAP

from ..._lock import COMPILING
from ..._tirkit import (
    accesses,
    find,
    int64,
    is_cpu,
    sequence,
    size,
    tir,
)
from ...errors import InvalidValueError
from ...pipeline import generate_code, tir_pipeline
from ...runtime import cuda_source
from ...schedules.gpu import launch_fault
from ._program import Array, Program

EMULATED = "cuda-emulated"
EMULATED_TARGET = {"kind": "cuda", "arch": "sm_80"}  # what its functions are scheduled for

_TARGET = {**EMULATED_TARGET, "target_device_type": 1}  # so the host code takes CPU memory
_TAGS = [f"{of}Idx.{axis}" for of in ("block", "thread") for axis in "xyz"]
_DYNAMIC_SHARED = "tirx.use_dyn_shared_memory"
_LOCAL_BYTES = 512 * 1024  # the most that CUDA gives a thread
_SERIAL_NUMBERS = itertools.count()


def _bytes(buffer: tirx.Var) -> tirx.Expr:
    return (int64(buffer.elem_offset) + size(buffer.shape)) * tvm.DataType(
        str(buffer.dtype)
    ).itemsize


def _allocated(kernel: tir.PrimFunc, *scopes: str) -> int:
    buffers = [alloc.buffer for alloc in find(kernel.body, tir.AllocBuffer)]
    return sum(int(_bytes(buffer)) for buffer in buffers if buffer.scope() in scopes)


def shared_bytes(kernel: tir.PrimFunc) -> int:
    return _allocated(kernel, "shared")


class Emulator:
    """A scheduled PrimFunc or a lowered Relax module, compiled. Keep it while `module` is in use.

    Between two barriers, a block's threads run one after another. `backwards` reverses that
    order and that of the blocks, so that a race gives a wrong answer in one of the two.
    """

    def __init__(self, program: tir.PrimFunc | tvm.IRModule) -> None:
        self._order = {"backwards": False}  # apart from self, which the launchers must not hold
        self._prefix = f"tvm_ext.emulated.{next(_SERIAL_NUMBERS)}."
        with COMPILING, self._pipeline() as name:
            self.module = generate_code(program, Target(_TARGET, "llvm"), tir_pipeline=name).jit()

    def set_backwards(self, backwards: bool) -> None:
        self._order["backwards"] = backwards

    @contextlib.contextmanager
    def _pipeline(self) -> Iterator[str]:
        lower, finish_host, finish_device = tir_pipeline()

        def lower_and_divert(mod: tvm.IRModule) -> tvm.IRModule:
            # Relax's arithmetic on shapes, whose arrays are the host's own.
            of_shapes = {
                name.name_hint for name, f in mod.functions_items() if is_cpu(f.attrs["target"])
            }
            mod = lower(mod)
            kernels = tirx.transform.Filter(_is_kernel)(mod)
            if len(kernels.functions):
                self._register(finish_device()(kernels))
            host = tirx.transform.Filter(lambda func: not _is_kernel(func))(mod)
            names = {name.name_hint for name in kernels.functions}
            for name, func in list(host.functions_items()):
                if name.name_hint not in of_shapes:
                    _check_host_accesses(func)
                host[name] = func.with_body(self._diverted(_poisoned(func.body), names))
            return host

        # TVM takes a pipeline only by name.
        PIPELINE_MAP[self._prefix] = lambda: (lower_and_divert, finish_host, finish_device)
        try:
            yield self._prefix
        finally:
            del PIPELINE_MAP[self._prefix]

    def _diverted(self, body: tir.Stmt, kernels: set[str]) -> tir.Stmt:
        """Launches by our names for the kernels, with each array's bytes before the arguments."""

        def divert(call: tvm.ir.Call) -> tirx.Expr:
            name, *arguments = call.args or [None]
            if getattr(name, "value", None) not in kernels:
                return call
            pointers = [x for x in arguments if not isinstance(x.ty, tvm.ir.PrimType)]
            sizes = [_bytes(next(filter(tirx.is_buffer_var, find(x, tirx.Var)))) for x in pointers]
            return tirx.call_packed(self._prefix + name.value, *sizes, *arguments)

        return tvm_ffi.structural_map(body, (tvm.ir.Call, divert))

    def _register(self, kernels: tvm.IRModule) -> None:
        names = [name.name_hint for name in kernels.functions]
        program = Program(cuda_source(kernels, Target(_TARGET)), names)
        for name, kernel in kernels.functions_items():
            launcher = _launcher(program, name.name_hint, kernel, self._order)
            tvm_ffi.register_global_func(self._prefix + name.name_hint, launcher, override=True)
            weakref.finalize(self, tvm_ffi.remove_global_func, self._prefix + name.name_hint)


def _is_kernel(func: tir.PrimFunc) -> bool:
    return "tirx.kernel_launch_params" in func.attrs


def _check_host_accesses(func: tir.PrimFunc) -> None:
    """Emulated, the host could touch the kernels' arrays. On a GPU that is a crash."""
    on_stack = {
        declared.buffer
        for declared in find(func.body, tir.DeclBuffer)
        for call in find(declared.data, tvm.ir.Call)
        if call.op.name == "tirx.tvm_stack_alloca"
    }
    for buffer, _ in accesses(func.body):
        if buffer not in on_stack:
            raise InvalidValueError(
                f"{buffer.name} is accessed outside every kernel: bind its loops"
            )


def _poisoned(host_code: tir.Stmt) -> tir.Stmt:
    """Fill each workspace with NaN, or -1, lest a race find the last run's right answer in it."""

    def after(stmt: tir.Stmt) -> Iterator[tir.Stmt]:
        yield stmt
        if isinstance(stmt, tir.AllocBuffer):
            count = _bytes(stmt.buffer)
            yield tir.Evaluate(tirx.call_extern("handle", "memset", stmt.buffer.data, 255, count))

    def visit(stmts: tir.SeqStmt) -> tir.Stmt:
        return sequence([made for stmt in stmts.seq for made in after(stmt)])

    return tvm_ffi.structural_map(host_code, (tir.SeqStmt, visit))


def _launcher(
    program: Program, name: str, kernel: tir.PrimFunc, order: dict[str, bool]
) -> Callable[..., None]:
    tags = [str(tag) for tag in kernel.attrs["tirx.kernel_launch_params"]]
    dtypes = [str(x.ty) if isinstance(x.ty, tvm.ir.PrimType) else None for x in kernel.params]
    names = [
        x.name.removesuffix("_ptr") for x, t in zip(kernel.params, dtypes, strict=True) if not t
    ]
    shared = shared_bytes(kernel)
    if (local := _allocated(kernel, "local", "global")) > _LOCAL_BYTES:
        raise InvalidValueError(
            f"a thread of {name} has {local} bytes of local memory, and CUDA allows {_LOCAL_BYTES}"
        )

    def launch(*values: Any) -> None:
        sizes, values = values[: len(names)], values[len(names) :]
        extents = dict(zip(tags, values[len(dtypes) :], strict=True))
        if (fault := launch_fault(extents, shared, extents.get(_DYNAMIC_SHARED, 0))) is not None:
            raise InvalidValueError(f"{name} cannot be launched: {fault}")
        given = [
            (x if t else getattr(x, "value", 0) or 0, t)
            for x, t in zip(values, dtypes, strict=False)
        ]
        arrays = list(map(Array, names, [x for x, dtype in given if not dtype], sizes))
        arguments = b"".join(np.array(x, t or "uint64").tobytes().ljust(8, b"\0") for x, t in given)
        shape = [*(extents.get(tag, 1) for tag in _TAGS), extents.get(_DYNAMIC_SHARED, 0)]
        program.launch(name, arguments, arrays, shape, order["backwards"])

    return launch
