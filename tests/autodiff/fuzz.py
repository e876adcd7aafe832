"""Differentiate random programs: `python -m tests.autodiff.fuzz FIRST_SEED END_SEED`."""

import sys

from tests.autodiff.differences import assert_gradient
from tests.autodiff.programs import Program


def check(seed):
    program = Program(seed)
    assert_gradient(program.function, *program.arrays, seed=seed)


if __name__ == "__main__":
    seeds, failed = range(*map(int, sys.argv[1:])), 0
    for seed in seeds:
        try:
            check(seed)
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:300]}", flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} right")
    sys.exit(bool(failed))
