"""The pytest plugin, in a pytest of its own."""

import os
import subprocess
import sys

TESTS = """
import numpy as np
from tvm import topi
from tvm_ext.testing import OpSpec, parametrize

@parametrize(OpSpec(topi.negative, np.negative, [(3, 5)], ["int8"], symbolic=False))
def test_right(case):
    assert case.seed == 7
    case.check()

@parametrize(OpSpec(topi.abs, np.negative, [(3, 5)], symbolic=False))
def test_wrong(case):
    case.check(shrink=False)

@parametrize(OpSpec(topi.exp, np.exp, [(3, 5)], gradient=lambda dy, y, x: dy * y))
def test_slope(case):
    case.check()
"""


def output_of(folder, source, *options):
    (folder / "test_mine.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-v", "-rs", *options]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return run.stdout + run.stderr


def test_each_target_dtype_and_sample_is_a_test(tmp_path):
    output = output_of(
        tmp_path, TESTS, "--tvm-seed=7", "--tvm-targets=llvm,cuda", "-k", "3x5 or cuda"
    )
    assert "test_right[negative-llvm-int8-3x5] PASSED" in output
    assert "test_right[cuda] SKIPPED" in output and "cuda: " in output and "3 skipped" in output
    assert "test_slope[exp-llvm-gradient-float32-3x5] PASSED" in output
    assert "test_wrong[abs-llvm-float32-3x5] FAILED" in output
    assert "seed=7, only='float32-3x5'" in output and "cuda-emulated" not in output


def test_a_run_that_does_not_use_it_imports_no_tvm(tmp_path):
    source = "import sys\ndef test_it():\n    assert not {'tvm', 'numpy'} & sys.modules.keys()\n"
    assert "1 passed" in output_of(tmp_path, source, "--tvm-seed=1")
