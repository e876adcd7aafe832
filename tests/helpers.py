"""What several test files share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import tvm

ROOT = Path(__file__).parent.parent


def run_python(code, **env):
    """Run `code` in a new interpreter that has no thread settings but `env`; return its output."""
    inherited = {k: v for k, v in os.environ.items() if "THREADS" not in k}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, env={**inherited, **env}, cwd=ROOT, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def call(executable, inputs, output_types):
    """Call a kernel on TVM's own tensors, with the outputs filled with a sentinel beforehand."""
    outputs = [
        tvm.runtime.tensor(np.full(shape, 77).astype(dtype)) for shape, dtype in output_types
    ]
    executable(*[tvm.runtime.tensor(np.asarray(x)) for x in inputs], *outputs)
    return [output.numpy() for output in outputs]


def assert_same_bits(got, want):
    """Equal in shape, dtype and value. The sign of a zero counts; that of a NaN does not."""
    want = np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if "float" in want.dtype.name:
        got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_array_equal(
            np.signbit(got) | np.isnan(got), np.signbit(want) | np.isnan(want)
        )
    np.testing.assert_array_equal(got, want)
