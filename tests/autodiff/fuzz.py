"""Differentiate random programs: `python -m tests.autodiff.fuzz FIRST_SEED END_SEED`.

With `cuda` as a third argument, the kernels are emulated.
"""

import functools
import sys

from tests.answers.fuzz import emulated
from tests.autodiff.differences import assert_gradient
from tests.autodiff.programs import Program


def check(seed, target="llvm"):
    program = Program(seed)
    assert_gradient(program.function, *program.arrays, seed=seed, target=target)


if __name__ == "__main__":
    seeds, failed = range(*map(int, sys.argv[1:3])), 0
    run = functools.partial(emulated, check) if sys.argv[3:] == ["cuda"] else check
    for seed in seeds:
        try:
            run(seed)
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:300]}", flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} right")
    sys.exit(bool(failed))
