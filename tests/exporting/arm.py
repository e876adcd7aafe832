"""The project's checks on Arm, each kernel exported and run under qemu.

`python -m tests.exporting.arm cortex-a72 0 300` runs those seeds of the fuzzers.
"""

import sys
from unittest import mock

import numpy as np
from tvm import tirx

import tvm_ext
from tests.answers.chains import check_chain
from tests.answers.fuzz import judged
from tests.answers.programs import Program
from tests.answers.reductions import check_reductions
from tests.answers.running import module
from tests.answers.scripts import check_script
from tests.exporting.running import Exported, cpu
from tvm_ext.exporting._kernel import _written
from tvm_ext.schedules import as_program
from tvm_ext.testing import _check


class Kernel:
    """In place of what `build` gives: it takes arrays in its function's order."""

    def __init__(self, what, target):
        self._exported, func = Exported(what, target), as_program(what)
        func = func["main"] if hasattr(func, "functions") else func
        buffers, written = list(filter(tirx.is_buffer_var, func.params)), _written(func)
        self._order = sorted(range(len(buffers)), key=lambda n: buffers[n] in written)

    def __call__(self, *arrays):
        arrays = [x if isinstance(x, np.ndarray) else np.from_dlpack(x) for x in arrays]
        given = [arrays[n] for n in self._order]
        for array, after in zip(given, self._exported.run(given), strict=True):
            array[...] = after

    def jit(self):
        return {"main": self}


def check_spec(spec, core):
    def kernels_of(func, target):
        kernel = Kernel(func, target)
        return {"": lambda inputs, outputs: kernel(*inputs, *outputs)}

    with mock.patch.object(_check, "kernels_of", kernels_of):
        tvm_ext.testing.check_op(spec, cpu(core))


def _check_topi(seed, target):
    program = Program(seed, "te")

    def run(inputs):
        return Exported(tvm_ext.jit(program).tensors(*inputs), target)(*inputs)

    return judged(program, program.shapes([], 1), run)


def _check_relax(seed, target):
    program = Program(seed, "relax")

    def run(inputs):
        return Exported(module(program, inputs), target)(*inputs)

    return judged(program, program.shapes([], 1), run)


def check_fuzzed(seed, core):
    """The number of calls that were checked. The fuzzers take turns."""
    checks = _check_topi, _check_relax, check_reductions, check_script, check_chain
    with mock.patch.object(tvm_ext, "build", Kernel):
        return checks[seed % len(checks)](seed, cpu(core))


if __name__ == "__main__":
    core, first, end = sys.argv[1:]
    counts, wrong = [], 0
    for seed in range(int(first), int(end)):
        try:
            counts.append(check_fuzzed(seed, core))
        except Exception as error:
            wrong += 1
            print(seed, " ".join(repr(error).split())[:600], flush=True)
    print(f"{sum(map(bool, counts))} programs right in {sum(counts)} calls, {wrong} not")
    sys.exit(bool(wrong))
