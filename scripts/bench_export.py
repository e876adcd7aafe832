"""Time a model from C beside its `Model`, in alternating rounds: `bench_export.py MODEL in.npz`.

The archive has the inputs by name. The results must have fixed shapes.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import tvm_ext

_CALLS = 5  # in a round
# It answers once, and then times a round for each line that it is given.
_MAIN = r"""
#include <stdio.h>
#include <time.h>
#include "net.h"
%(arrays)s
static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}
int main(void) {
  net_set_threads(%(threads)d);
  %(reads)s
  if (net(%(arguments)s)) return 1;
  %(writes)s
  do {
    double start = now();
    for (int i = 0; i < %(calls)d; i++) net(%(arguments)s);
    printf("%%f\n", (now() - start) / %(calls)d);
  } while (!fflush(stdout) && getchar() != EOF);
}
"""


def build(folder: Path, inputs: list[np.ndarray], outputs: list[np.ndarray], threads: int) -> Path:
    arrays = {f"a{n}": x for n, x in enumerate([*inputs, *outputs])}
    read, written = list(arrays)[: len(inputs)], list(arrays)[len(inputs) :]
    for name in read:
        arrays[name].tofile(folder / name)
    parts = {
        "arrays": "".join(f"static _Alignas(64) char {a}[{x.nbytes}];" for a, x in arrays.items()),
        "reads": "".join(
            f'if (!fread({a}, sizeof {a}, 1, fopen("{a}", "r"))) return 1;' for a in read
        ),
        "writes": "".join(f'fwrite({a}, sizeof {a}, 1, fopen("{a}", "w"));' for a in written),
        "arguments": ", ".join(f"(void *){a}" for a in arrays),
    }
    parts["writes"] += 'puts("answered"), fflush(NULL);'
    (folder / "main.c").write_text(_MAIN % {**parts, "threads": threads, "calls": _CALLS})
    sources = [folder / "main.c", *(folder / "net").glob("*.[co]")]
    options = ["-O2", f"-I{folder / 'net'}", "-o", folder / "main", "-lm", "-lpthread"]
    subprocess.run(["cc", *sources, *options], check=True)
    return folder / "main"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("inputs")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()
    given = dict(np.load(args.inputs))
    shapes = {name: x.shape for name, x in given.items()}
    model = tvm_ext.compile_model(args.model, shapes, threads=args.threads)
    inputs = [given[name] for name in model.inputs]
    results = model(*inputs)
    outputs = list(results) if isinstance(results, tuple) else [results]
    with tempfile.TemporaryDirectory() as name:
        tvm_ext.export(model, (folder := Path(name)) / "net")
        program, start = build(folder, inputs, outputs, args.threads), time.perf_counter()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([program], cwd=folder, text=True, **pipes) as process:
            process.stdout.readline()
            print(f"first answer: {time.perf_counter() - start:.3f} s after the process starts")
            process.stdout.readline()
            for n, want in enumerate(outputs, len(inputs)):
                got = np.fromfile(folder / f"a{n}", want.dtype).reshape(want.shape)
                print(f"largest difference: {abs(got.astype(float) - want).max():g}")
            rounds = []
            for _ in range(args.rounds):
                start = time.perf_counter()
                for _ in range(_CALLS):
                    model(*inputs)
                in_python = (time.perf_counter() - start) / _CALLS
                print(file=process.stdin, flush=True)
                rounds.append((float(process.stdout.readline()), in_python))
    in_c, in_python = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
    ratio = statistics.median(a / b for a, b in rounds)
    print(f"C {in_c:.2f} ms, Model {in_python:.2f} ms, median of the rounds' ratios {ratio:.3f}")


if __name__ == "__main__":
    main()
