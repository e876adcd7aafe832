"""`tvm_ext.tune` beside stock MetaSchedule, and the default schedule beside both.

    python scripts/bench_tuning.py FOLDER [NAME...] [--trials N] [--stock-trials N]
        [--programs FILE]

FILE is Python with a `WORKLOADS` like the one here: float32 inputs, and then one result.
FOLDER keeps each search's records and how long it took, so a second run only times the winners.
"""

import argparse
import functools
import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import tvm
from _race import race
from tvm import te, tirx, topi
from tvm.s_tir import meta_schedule as ms
from tvm.target import Target

import tvm_ext
from tvm_ext._threads import configure_threads
from tvm_ext._tirkit import resolve_target


def matmul(rows: int, depth: int, columns: int) -> list[te.Tensor]:
    a, w = te.placeholder((rows, depth)), te.placeholder((depth, columns))
    return [a, w, topi.matmul(a, w)]


def dense(rows: int, depth: int, columns: int) -> list[te.Tensor]:
    a, w, bias = (te.placeholder(s) for s in ((rows, depth), (columns, depth), (columns,)))
    return [a, w, bias, topi.matmul(a, w, transp_b=True) + bias]


def conv_nchw() -> list[te.Tensor]:
    x, w = te.placeholder((1, 64, 56, 56)), te.placeholder((64, 64, 3, 3))
    return [x, w, topi.nn.relu(topi.nn.conv2d_nchw(x, w, 1, 1, 1))]


def conv_nhwc() -> list[te.Tensor]:
    x, w = te.placeholder((1, 28, 28, 128)), te.placeholder((3, 3, 128, 256))
    return [x, w, topi.nn.conv2d_nhwc(x, w, 2, 1, 1)]


def attention() -> list[te.Tensor]:
    q, k, v = (te.placeholder((12, 128, 64)) for _ in range(3))
    weights = topi.nn.softmax(topi.nn.batch_matmul(q, k) * 0.125)
    return [q, k, v, topi.nn.batch_matmul(weights, v, transpose_b=False)]


def transposed() -> list[te.Tensor]:
    a, w, product = matmul(256, 256, 256)
    return [a, w, topi.nn.relu(topi.transpose(product))]


WORKLOADS: dict[str, Callable[[], list[te.Tensor]]] = {
    "matmul": lambda: matmul(512, 512, 512),
    "dense": lambda: dense(128, 768, 3072),
    "conv_nchw": conv_nchw,
    "conv_nhwc": conv_nhwc,
    "attention": attention,
    "transposed": transposed,
}


def stock_search(func: tirx.PrimFunc, target: Target, folder: Path, trials: int) -> None:
    """`tune_tir` with its default space, strategy, cost model and runner."""
    # The default build function takes longer to import its intrinsics than it is allowed.
    builder = ms.builder.LocalBuilder(
        f_build=lambda mod, target, _: tvm.tirx.build(mod, target), timeout_sec=60
    )
    ms.tune_tir(func, target, str(folder), trials, builder=builder, seed=1)


def our_search(func: tirx.PrimFunc, target: Target, folder: Path, trials: int) -> None:
    tvm_ext.tune(func, target, trials=trials, database=folder)


def search_seconds(folder: Path, search: Callable[[], None]) -> float:
    """Run `search`, unless `folder` holds a finished one."""
    note = folder / "seconds.txt"
    if not note.exists():
        start = time.perf_counter()
        search()
        note.write_text(str(time.perf_counter() - start))
    return float(note.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="of the workloads (default: all)")
    parser.add_argument("--trials", type=int, default=32, help="ours")
    parser.add_argument("--stock-trials", type=int, default=128)
    parser.add_argument("--programs", metavar="FILE", help="take WORKLOADS from this file")
    args = parser.parse_args()
    workloads = runpy.run_path(args.programs)["WORKLOADS"] if args.programs else WORKLOADS
    if unknown := set(args.names) - workloads.keys():
        parser.error(f"{min(unknown)} is not one of {', '.join(workloads)}")
    configure_threads()
    target = Target({**resolve_target("llvm").export(), "num-cores": tvm.runtime.num_threads()})
    funcs = {name: te.create_prim_func(workloads[name]()) for name in args.names or workloads}
    # With this mark TVM gives a weight another layout, and its own runner then fails every trial.
    funcs = {name: func.without_attr("layout_free_buffers") for name, func in funcs.items()}
    took = {}
    searches = ("stock", stock_search, args.stock_trials), ("ours", our_search, args.trials)
    for who, search, trials in searches:
        for name, func in funcs.items():
            folder = args.folder / who / name
            folder.mkdir(parents=True, exist_ok=True)
            run = functools.partial(search, func, target, folder, trials)
            took[who, name] = search_seconds(folder, run)
    pairs = ("stock", "default"), ("stock", "tune"), ("default", "tune")
    gains: dict[str, list[float]] = {f"{slow} / {fast}": [] for slow, fast in pairs}
    print("workload | default ms | tune ms | stock ms |", " | ".join(gains), "| tune s | stock s")
    for name, func in funcs.items():
        theirs = ms.database.JSONDatabase(work_dir=str(args.folder / "stock" / name))
        if (best := ms.tir_integration.compile_tir(theirs, func, target)) is None:
            print(f"{name} | no trial of stock MetaSchedule's ran, so it is left out")
            continue
        contenders = {
            "default": tvm_ext.build(func, target),
            "tune": tvm_ext.build(func, target, database=args.folder / "ours" / name),
            "stock": tvm.compile(best.mod, target),
        }
        times = race(func, contenders)
        cells = [name, *(f"{t * 1e3:.3f}" for t in times.values())]
        for (slow, fast), column in zip(pairs, gains.values(), strict=True):
            column.append(times[slow] / times[fast])
            cells.append(f"{column[-1]:.2f}")
        print(" | ".join([*cells, *(f"{took[who, name]:.0f}" for who in ("ours", "stock"))]))
    for title, column in gains.items():
        if column:
            mean = statistics.geometric_mean(column)
            print(f"{title}: geometric mean {mean:.2f}, least {min(column):.2f}")


if __name__ == "__main__":
    main()
