"""Compiles converted programs and compares them with Paddle's recorded answers."""

import numpy as np
import tvm
from tvm import relax

from tvm_ext.paddle import from_paddle


def compile_program(model, shapes=None):
    """A function from arrays, by input name, to the list of outputs."""
    module = from_paddle(model, shapes)
    names = list(module["main"].attrs["input_names"])
    machine = relax.VirtualMachine(tvm.compile(module, tvm.target.Target("llvm")), tvm.cpu())

    def run(**inputs):
        result = machine["main"](*(tvm.runtime.tensor(inputs[name]) for name in names))
        return [t.numpy() for t in ([result] if isinstance(result, tvm.runtime.Tensor) else result)]

    return run


def check_run(run, record, tolerance):
    """Compare with a `run_N.npz`. Gives the largest error, relative to the largest output."""
    with np.load(record) as arrays:
        inputs = {name: arrays[name] for name in arrays if not name.startswith("out_")}
        expected = [arrays[f"out_{i}"] for i in range(len(arrays) - len(inputs))]
    errors = []
    for index, (ours, theirs) in enumerate(zip(run(**inputs), expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"output {index}"
        error = np.abs(ours.astype("float64") - theirs).max() / (np.abs(theirs).max() or 1)
        assert error <= (tolerance if theirs.dtype.kind == "f" else 0), f"output {index}"
        errors.append(error)
    return max(errors)
