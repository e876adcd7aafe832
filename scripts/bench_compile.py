"""Time a first compile beside another checkout's, or a cached run beside `import tvm`.

    python scripts/bench_compile.py MODEL --input in.npz --before ../first-release
    python scripts/bench_compile.py MODEL --input in.npz

`in.npz` holds the model's inputs by name. Each time is that of a new process, the two contenders
take turns, and the median counts. A compile is timed from the call of `compile_model` to the first
answer, and a run from the start of the process to its end. The installed tvm_ext is the one timed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

COMPILE = """
import sys, time
import numpy as np
from tvm_ext import compile_model
inputs, start = dict(np.load(sys.argv[2])), time.perf_counter()
compile_model(sys.argv[1], {name: x.shape for name, x in inputs.items()})(**inputs)
print(time.perf_counter() - start)
"""


def python(folder, *arguments, **variables):
    """What the process prints, and how long it lives."""
    start, env = time.perf_counter(), {**os.environ, **variables}
    output = subprocess.check_output([sys.executable, *arguments], cwd=folder, env=env, text=True)
    return output, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=os.path.abspath)
    parser.add_argument("--input", type=os.path.abspath, required=True)
    parser.add_argument("--before", type=os.path.abspath, metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compiling = ("-c", COMPILE, args.model, args.input)
        running = ("-m", "tvm_ext", "run", args.model, "--input", args.input)
        if args.before:
            # TVM would load the installed release's names into the other's process.
            old = {"PYTHONPATH": args.before, "TVM_DEVICE_BACKEND_AUTOLOAD": "0"}
            contenders = {
                "before": lambda: float(python(folder, *compiling, **old)[0]),
                "now": lambda: float(python(folder, *compiling)[0]),
            }
        else:
            contenders = {
                "import tvm": lambda: python(folder, "-c", "import tvm")[1],
                "cached run": lambda: python(folder, *running, TVM_EXT_CACHE_DIR=folder)[1],
            }
            print(f"the first run: {contenders['cached run']():.2f} s")
        rounds = [[measure() for measure in contenders.values()] for _ in range(args.rounds)]
    medians = []
    for name, times in zip(contenders, zip(*rounds, strict=True), strict=True):
        medians.append(statistics.median(times))
        print(f"{name}: {medians[-1]:.2f} s, of {', '.join(f'{t:.2f}' for t in times)}")
    print(f"difference {medians[1] - medians[0]:.2f} s, ratio {medians[1] / medians[0]:.2f}")


if __name__ == "__main__":
    main()
