"""What inlining gains, and `tvm_ext.tune` beside our default and beside stock MetaSchedule.

    python scripts/bench_scheduling.py inlining
    python scripts/bench_scheduling.py tuning FOLDER --trials 64

FOLDER keeps both tuners' records, so a second run only times the winners.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tvm
from tvm import s_tir, te, tirx
from tvm.s_tir import meta_schedule as ms
from tvm.target import Target

import tvm_ext
from tvm_ext._threads import configure_threads
from tvm_ext._tirkit._targets import resolve_target
from tvm_ext.bench._operators import alternate
from tvm_ext.runtime._timing import time_round

ROUNDS = 7
VECTOR = 32


def matmul(rows: int, depth: int, cols: int) -> list[te.Tensor]:
    a, w = te.placeholder((rows, depth), name="A"), te.placeholder((depth, cols), name="W")
    k = te.reduce_axis((0, depth), "k")
    return [a, w, te.compute((rows, cols), lambda i, j: te.sum(a[i, k] * w[k, j], k), name="B")]


def bias_relu() -> tirx.PrimFunc:
    a, w, b = matmul(2048, 16, 2048)
    bias = te.placeholder((2048,), name="bias")
    c = te.compute(b.shape, lambda i, j: te.max(b[i, j] + bias[j], 0.0), name="C")
    return te.create_prim_func([a, w, bias, c])


def transposed_relu() -> tirx.PrimFunc:
    a, w, b = matmul(256, 256, 256)
    return te.create_prim_func(
        [a, w, te.compute(b.shape, lambda i, j: te.max(b[j, i], 0.0), name="C")]
    )


def after_square(shape: tuple[int, ...], read: Callable[..., tirx.Expr]) -> tirx.PrimFunc:
    a = te.placeholder((2048, 2048), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] * a[i, j] + 3, name="B")
    return te.create_prim_func([a, te.compute(shape, lambda *i: read(b, *i) + 1, name="C")])


def vectorized(func: tirx.PrimFunc, inline: bool) -> tirx.PrimFunc:
    """Threads over rows and vectors along them, with or without the primitive as the last step."""
    sch = s_tir.Schedule(func)
    for name in ("B",) if inline else ("B", "C"):
        loops = sch.get_loops(sch.get_sblock(name))
        steps = [loops.pop()] if sch.get(sch.get_sblock(name)).init is not None else []
        _, lanes = sch.split(loops[-1], [None, VECTOR])
        sch.reorder(*steps, lanes)
        sch.parallel(sch.fuse(*loops[:-1]))
        sch.vectorize(lanes)
        if steps:
            sch.decompose_reduction(name, steps[0])
    if inline:
        sch.checked_reverse_compute_inline("C")
    return sch.mod["main"].with_attr("tirx.is_scheduled", True)


def stock_refuses(func: tirx.PrimFunc) -> bool:
    try:
        s_tir.Schedule(func).reverse_compute_inline("C")
    except (RuntimeError, ValueError):
        return True
    return False


def race(title: str, func: tirx.PrimFunc, contenders: dict[str, tvm.runtime.Executable]) -> None:
    """Check each contender against the unscheduled function, and print their times."""
    if not stock_refuses(func):
        raise SystemExit(f"TVM's own primitive takes {title!r}")
    rng = np.random.default_rng(0)
    shapes = [tuple(map(int, param.shape)) for param in func.params]
    *inputs, want = (tvm.runtime.tensor(rng.standard_normal(s, np.float32)) for s in shapes)
    tvm.compile(func, "llvm")(*inputs, want)
    rounds: dict[str, Callable[[], float]] = {}
    for name, executable in contenders.items():
        got = tvm.runtime.tensor(np.full(shapes[-1], np.nan, np.float32))
        call = functools.partial(executable.jit()["main"], *inputs, got)
        call()
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-4, atol=1e-4)
        rounds[name] = functools.partial(time_round, call)
    times = alternate(rounds, ROUNDS)
    print(f"{title}:", ", ".join(f"{name} {t * 1e3:.3f} ms" for name, t in times.items()))


def stock_winner(func: tirx.PrimFunc, folder: Path, trials: int) -> tvm.runtime.Executable:
    """`tune_tir` with its default space, search, cost model and runner."""
    target = Target({**resolve_target("llvm").export(), "num-cores": tvm.runtime.num_threads()})
    folder.mkdir(parents=True, exist_ok=True)
    database = ms.database.JSONDatabase(work_dir=str(folder))
    if left := max(trials - len(database), 0):
        # The default build function takes longer to import its intrinsics than it is allowed.
        builder = ms.builder.LocalBuilder(
            f_build=lambda mod, target, _: tvm.tirx.build(mod, target), timeout_sec=120
        )
        ms.tune_tir(
            func,
            target,
            str(folder),
            left,
            num_trials_per_iter=16,
            builder=builder,
            database=database,
            seed=1,
        )
    return tvm.compile(ms.tir_integration.compile_tir(database, func, target).mod, target)


BIAS_RELU = "matmul 2048 x 16 x 2048, bias, ReLU"
INLINED = {
    BIAS_RELU: bias_relu,
    "square of 2048 x 2048, every second row": lambda: after_square(
        (1024, 2048), lambda b, i, j: b[2 * i, j]
    ),
    "square of 2048 x 2048, each row twice": lambda: after_square(
        (4096, 2048), lambda b, i, j: b[i // 2, j]
    ),
}
TUNED = {BIAS_RELU: bias_relu, "matmul 256 x 256 x 256, transpose, ReLU": transposed_relu}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("inlining")
    tuning = commands.add_parser("tuning")
    tuning.add_argument("folder", type=Path)
    tuning.add_argument("--trials", type=int, default=64)
    args = parser.parse_args()
    configure_threads()
    if args.command == "inlining":
        for title, make in INLINED.items():
            forms = {"apart": vectorized(make(), False), "inlined": vectorized(make(), True)}
            race(title, make(), {name: tvm_ext.build(form) for name, form in forms.items()})
        return
    for title, make in TUNED.items():
        func, ours = make(), args.folder / "ours"
        tvm_ext.tune(func, trials=args.trials, database=ours)
        contenders = {
            "default": tvm_ext.build(func),
            "tuned": tvm_ext.build(func, database=ours),
            "stock MetaSchedule": stock_winner(func, args.folder / make.__name__, args.trials),
        }
        race(title, func, contenders)


if __name__ == "__main__":
    main()
