"""An operator's gradient as a function of arrays, from its compute or through Relax."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax, te

from .. import autodiff
from .. import relax as our_relax
from .._log import first_line
from .._tirkit import TargetLike, dtype_of, is_cpu, resolve_target
from ..errors import UnsupportedError
from ..ops import OPERATORS
from ..runtime import build, first_gpu, on_device
from ..schedules import schedule
from ._check import checked_kernel, function_of, kernels_of, scheduling_target, written_function
from ._compare import Mismatch
from ._emulator import EMULATED
from ._run import run
from ._samples import Arrays, Sample, is_defined, is_float
from ._spec import OpSpec

Gradients = dict[int, np.ndarray]  # by the number of an array among the arguments


class GradientKernel(NamedTuple):
    # From the arguments and each result's gradient, to what each way of running it gives.
    run: Callable[[Arrays, Arrays], list[Gradients]]
    dtypes: list[str]  # of the results' gradients


def has_gradient(spec: OpSpec, target: TargetLike) -> bool:
    """Whether the spec says that there is one, in a form that runs on `target`."""
    entries = (entry for entry in OPERATORS.values() if entry.compute is spec.compute)
    in_relax = spec.relax is not None or any(entry.gradient for entry in entries)
    return spec.gradient is not None or (in_relax and target != EMULATED)


def gradient_kernel(spec: OpSpec, target: TargetLike, sample: Sample, ys: Arrays) -> GradientKernel:
    """For calls with the types of `sample`. `ys` are the reference's results."""
    if spec.gradient or is_derived(spec, sample):
        return _by_compute(spec, target, sample)
    return _by_relax(spec, target, sample, ys)


def is_derived(spec: OpSpec, sample: Sample) -> bool:
    """Whether the gradient to check is what `tvm_ext.gradient` makes of the compute."""
    return not spec.gradient and _relax_form(spec) is spec.compute and is_defined(spec, sample)


def _derived(y: Any, dy: Sequence[te.Tensor], xs: Sequence[te.Tensor]) -> list[te.Tensor | None]:
    ys = [y] if isinstance(y, te.Tensor) else list(y)
    heads = [head if "float" in dtype_of(head) else None for head in dy]
    made = iter(autodiff.gradients(ys, heads, [x for x in xs if "float" in dtype_of(x)]))
    return [next(made) if "float" in dtype_of(x) else None for x in xs]


def _by_compute(spec: OpSpec, target: TargetLike, sample: Sample) -> GradientKernel:
    """From `spec.gradient`, or derived. It runs with bounds checks, and then scheduled."""
    numbers: list[int] = []
    gradient: Any = spec.gradient

    def gradients(tensors: Sequence[te.Tensor], dy: Sequence[te.Tensor]) -> list[te.Tensor]:
        y = sample.call(spec.compute, tensors)
        first = (dy[0], y) if isinstance(y, te.Tensor) else (tuple(dy), tuple(y))
        made: Any = (
            sample.call(functools.partial(gradient, *first), tensors)
            if gradient
            else _derived(y, dy, tensors)
        )
        made = list(made) if isinstance(made, tuple | list) else [made]
        if len(made) > len(tensors):
            raise Mismatch(f"gradient returns {len(made)} results for {len(tensors)} arrays")
        numbers.extend(number for number, result in enumerate(made) if result is not None)
        return [made[number] for number in numbers]

    forward = sample.traced(spec.compute)
    like = [np.empty(*kind) for kind in forward.output_types(sample.shapes()) or []]
    call = Sample((sample.arrays(), like), {})
    traced = call.traced(gradients)
    types, checked = (
        traced.output_types(call.shapes()) or [],
        checked_kernel(written_function(traced)),
    )
    kernels = kernels_of(schedule(function_of(traced), scheduling_target(target)), target).values()

    def call_kernels(arrays: Arrays, dys: Arrays) -> list[Gradients]:
        run(checked, [*arrays, *dys], types)
        return [dict(zip(numbers, run(k, [*arrays, *dys], types), strict=True)) for k in kernels]

    return GradientKernel(call_kernels, list(map(dtype_of, forward.outputs)))


def _relax_form(spec: OpSpec) -> Callable[..., Any]:
    ours = [name for name, entry in OPERATORS.items() if entry.compute is spec.compute]
    return spec.relax or (getattr(our_relax, ours[0]) if ours else spec.compute)


def _loss_module(spec: OpSpec, sample: Sample, dys: Arrays) -> tvm.IRModule:
    """Its `main` takes the arrays and `dys`, and returns the sum of each result times its `dy`."""
    arrays, bb = sample.arrays(), relax.BlockBuilder()
    types = (relax.TensorType(array.shape, array.dtype.name) for array in (*arrays, *dys))
    params = [relax.Var(f"x{number}", kind) for number, kind in enumerate(types)]
    with bb.function("main", params):
        with bb.dataflow():
            try:
                made = sample.call(_relax_form(spec), params[: len(arrays)])
                y = bb.emit(relax.Tuple(list(made)) if isinstance(made, tuple | list) else made)
            except Exception as error:
                if _relax_form(spec) is not spec.compute:
                    raise
                raise UnsupportedError(
                    f"{spec.name} has no gradient: give its OpSpec gradient= or relax=, as its "
                    f"compute takes neither tensors nor Relax expressions ({first_line(error)})"
                ) from None
            ys = [y[i] for i in range(len(dys))] if isinstance(y.ty, relax.TupleType) else [y]
            triples = zip(ys, params[len(arrays) :], dys, strict=True)
            loss: Any = relax.const(0, "float64")
            for result, weight, dy in triples:
                if is_float(dy):
                    wide = relax.op.astype(result, "float64")
                    loss = loss + relax.op.sum(relax.op.multiply(wide, weight))
            output = bb.emit_output(loss)
        bb.emit_func_output(output)
    return bb.get()


def _by_relax(spec: OpSpec, target: TargetLike, sample: Sample, ys: Arrays) -> GradientKernel:
    if target == EMULATED:
        raise UnsupportedError(f"target {EMULATED} takes a spec with gradient=, and not Relax")
    mod, arrays = _loss_module(spec, sample, ys), sample.arrays()
    numbers = [number for number, array in enumerate(arrays) if is_float(array)]
    for entry in OPERATORS.values():
        if entry.compute is spec.compute and entry.gradient is not None:
            names = sample.names(spec.compute)
            numbers = [number for number in numbers if names[number] in entry.differentiable]
    mod = relax.transform.Gradient("main", [mod["main"].params[n] for n in numbers])(mod)
    del mod["main"]  # which does not compile if it was made by `call_te_with_grad`
    device = tvm.cpu() if is_cpu(resolve_target(target)) else first_gpu()
    machine = relax.VirtualMachine(build(mod, target), device)

    def call_machine(arrays: Arrays, dys: Arrays) -> list[Gradients]:
        _, gradients = machine["main_adjoint"](*(on_device(device, a) for a in (*arrays, *dys)))
        return [{n: gradient.numpy() for n, gradient in zip(numbers, gradients, strict=True)}]

    return GradientKernel(call_machine, [y.dtype.name for y in ys])
