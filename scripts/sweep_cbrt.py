"""Check cbrt on every float32, against SciPy's float64 root. It takes a few minutes.

    python scripts/sweep_cbrt.py [--mcpu x86-64] [--step 4099]

The exit status is 0 if no error reaches 1 ulp and every exact root comes out exactly.
"""

import argparse
import sys

import numpy as np
import scipy.special

import tvm_ext

BATCH = 2**22


def sweep(target, step=1):
    """The largest error in ulps, the input that has it, and how many results had to be exact but
    are not: those of exact cubes, zeros, infinities and NaN."""
    cbrt = tvm_ext.jit(tvm_ext.ops.cbrt, target)
    worst, worst_input, inexact = 0.0, 0.0, 0
    for start in range(0, 2**32, BATCH * step):
        stop = min(start + BATCH * step, 2**32)
        x = np.arange(start, stop, step, dtype=np.int64).astype(np.uint32).view(np.float32)
        got = cbrt(x)
        with np.errstate(invalid="ignore"):
            want = scipy.special.cbrt(x.astype(np.float64))
            nearest = want.astype(np.float32)
            error = np.abs(got - want) / np.ldexp(1.0, np.frexp(want)[1] - 24)
            wide = nearest.astype(np.float64)
            exact = wide * wide * wide == x
        inexact += np.count_nonzero(exact & (got.view(np.uint32) != nearest.view(np.uint32)))
        inexact += np.count_nonzero(np.isnan(got) != np.isnan(x))
        error[~np.isfinite(x)] = 0
        if error.max() > worst:
            worst, worst_input = float(error.max()), float(x[error.argmax()])
    return worst, worst_input, inexact


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--mcpu", help="another CPU than this one; x86-64 has no FMA")
    parser.add_argument("--step", type=int, default=1, help="take every STEP-th bit pattern")
    args = parser.parse_args()
    target = {"kind": "llvm", "mcpu": args.mcpu} if args.mcpu else "llvm"
    worst, worst_input, inexact = sweep(target, args.step)
    print(f"largest error {worst:.3f} ulp, at {worst_input.hex()}; {inexact} exact results missed")
    return int(worst >= 1 or inexact > 0)


if __name__ == "__main__":
    sys.exit(main())
