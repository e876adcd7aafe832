"""Differential fuzzers. `python -m tests.answers.fuzz te 0 2000` runs those seeds of one.

A fourth argument, such as `haswell`, is the CPU to compile for. `cuda` emulates a GPU.
"""

import functools
import signal
import sys
import traceback
from unittest import mock

import loky
import pytest
import tvm

import tvm_ext
from tests.answers.chains import check_chain
from tests.answers.programs import Program
from tests.answers.reductions import check_reductions
from tests.answers.running import call, guarded, module
from tests.answers.scripts import check_script
from tests.gpu import stand_in_gpu
from tvm_ext.runtime import _shapes
from tvm_ext.schedules import as_program
from tvm_ext.testing._emulator import Emulator

_SECONDS_FOR_EACH = 60


def check_te(seed, target="llvm"):
    """By turns: TOPI's operators, reductions written by hand, and TVMScript."""
    return (check_topi, check_reductions, check_script)[seed % 3](seed, target)


def check_topi(seed, target):
    """One `jit` over changing shapes. It turns symbolic at the second, to save compiles."""
    program = Program(seed, "te")
    axes = [a for a in range(len(program.first_shape)) if program.rng.random() < 0.6]
    jitted = tvm_ext.jit(program, target)

    def run(inputs):
        return jitted(*map(guarded, inputs, (True, False)))

    with mock.patch.object(_shapes, "_EXACT_COMPILES", 1):
        return judged(program, program.shapes(axes, 4), run)


def check_relax(seed, target="llvm"):
    """A graph that is static, or has a symbolic first axis."""
    program, built = Program(seed, "relax"), []
    is_open = program.rng.random() < 0.4

    def run(inputs):
        if not built:
            shape = ["n", *inputs[0].shape[1:]] if is_open else inputs[0].shape
            built.append(tvm_ext.build(module(program, inputs, [shape, shape]), target))
        return call(built[0], inputs)

    return judged(program, program.shapes([0], 3 if is_open else 1), run)


def judged(program, shapes, run):
    """The number of calls that were checked."""
    cases = list(filter(None, map(program.case, shapes)))
    for inputs, judge in cases:
        try:
            judge(run(inputs))
        except Exception as error:
            raise AssertionError(f"{error!r} from {program} at {inputs[0].shape}") from error
    return len(cases)


def emulated(check, seed):
    """`check` for CUDA, with `jit` and `build` running their kernels in the emulator."""

    def build(what, _):
        program = as_program(what)
        is_module = isinstance(program, tvm.IRModule)
        mod = program if is_module else tvm.IRModule({"main": program})
        emulators.append(Emulator(tvm_ext.get_pipeline("cuda")(mod)))
        return tvm.runtime.Executable(emulators[-1].module)

    emulators = []
    with pytest.MonkeyPatch.context() as patch:
        stand_in_gpu(patch)
        patch.setattr(tvm_ext, "build", build)
        return check(seed, "cuda")


def _in_time(check, seed):
    signal.alarm(_SECONDS_FOR_EACH)
    try:
        return check(seed)
    except Exception as error:
        return " ".join("".join(traceback.format_exception_only(error)).split())


def _outcomes(check, seeds):
    """Each seed's number of checked calls, or its fault. A worker's death ends only that seed."""
    for seed in seeds:
        worker = loky.get_reusable_executor(1, timeout=None)
        try:
            yield seed, worker.submit(_in_time, check, seed).result()
        except loky.BrokenProcessPool as error:
            yield seed, f"crashed, or took too long: {' '.join(str(error).split())[-160:]}"


if __name__ == "__main__":
    name, first, end, *cpu = sys.argv[1:]
    target = {"kind": "llvm", "mcpu": cpu[0]} if cpu else "llvm"
    checks = {"te": check_te, "chains": check_chain, "relax": check_relax}
    check = functools.partial(checks[name], target=target)
    if cpu == ["cuda"]:
        check = functools.partial(emulated, checks[name])
    counts, wrong = [], 0
    for seed, outcome in _outcomes(check, range(int(first), int(end))):
        if isinstance(outcome, str):
            wrong += 1
            print(seed, outcome, flush=True)
        else:
            counts.append(outcome)
    print(f"{sum(map(bool, counts))} programs right in {sum(counts)} calls, {wrong} not")
    sys.exit(bool(wrong))
