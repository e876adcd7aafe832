"""A differential fuzzer for reverse_compute_inline: ours and TVM's against the original program.

python -m tests.schedules.inline.fuzz START STOP
"""

import argparse
import random
from collections import Counter

import numpy as np
import tvm_ffi
from tvm import s_tir

import tvm_ext  # noqa: F401  (adds the primitive)

from . import pairs
from .interpreter import Fault, arguments, count_stores, execute, interpret
from .programs import make_program, schedule_randomly

# None of these may ever be counted.
FAILURES = (
    "ours: wrong",
    "ours: crashes",
    "default: wrong",
    "default: crashes",
    "ours refuses what stock gets right",
    "ours refuses a kind that it promises",
    "wrong after more primitives",
    "can_reverse_compute_inline disagrees",
)


def _is_right(func, program, arrays, expected, compiled):
    if not s_tir.analysis.verify_well_formed(func, assert_mode=False):
        return False
    try:
        runs = [interpret(func, arrays, program.sizes)]
    except Fault:
        return False
    if compiled:  # only now is it known to stay inside its buffers
        runs.append(execute(func, arrays))
    return all(np.array_equal(*pair) for run in runs for pair in zip(run, expected, strict=True))


def _observe(sch, inline, program, check):
    try:
        inline("C")
    except s_tir.ScheduleError:
        return "refuses" if tvm_ffi.structural_equal(sch.mod["main"], program.func) else "wrong"
    except Exception:
        return "crashes"
    return "right" if check(sch.mod["main"]) else "wrong"


def run_seed(seed, thorough=True):
    """What happened to one program, as labels. A thorough run also compiles our results."""
    program = make_program(seed)
    arrays = arguments(program.func, program.sizes, seed)
    try:
        expected = interpret(program.func, arrays, program.sizes)
        ours, stock = s_tir.Schedule(program.func), s_tir.Schedule(program.func)
    except (Fault, RuntimeError, ValueError):
        return ["skipped: TVM's other primitives made an invalid program"]

    def check(func, compiled=False):
        return _is_right(func, program, arrays, expected, compiled)

    predicted = ours.can_reverse_compute_inline("C") if thorough else None
    mine = _observe(
        ours, ours.checked_reverse_compute_inline, program, lambda f: check(f, thorough)
    )
    theirs = _observe(stock, pairs.stock(stock), program, check)
    default = s_tir.Schedule(program.func)
    named = _observe(default, default.reverse_compute_inline, program, check)
    labels = [f"ours: {mine}", f"stock: {theirs}", f"default: {named}"]
    if named == "refuses" and theirs == "right":
        labels.append("ours refuses what stock gets right")
    if thorough and predicted != (mine != "refuses"):
        labels.append("can_reverse_compute_inline disagrees")
    if mine == "refuses" and theirs == "right":
        labels.append("ours refuses what stock gets right")
    if mine == "refuses" and program.must_inline:
        try:
            ours.checked_reverse_compute_inline("C")
        except s_tir.ScheduleError as refusal:
            excused = "TVM would miscompile" in str(refusal)
            what = "an index that lowering gets wrong" if excused else "a kind that it promises"
            labels.append(f"ours refuses {what}")
    if mine == theirs == "right":
        stores = [count_stores(sch.mod["main"], arrays, program.sizes) for sch in (ours, stock)]
        if tvm_ffi.structural_equal(ours.mod, stock.mod):
            labels.append("both right: same module")
        elif stores[1] > stores[0]:
            labels.append("both right: stock makes stray stores, and overwrites them")
        else:
            labels.append("both right: different modules")
    if mine == "right":
        rng = random.Random(seed)
        for name in ("B", "B_epilogue", "X"):
            if s_tir.schedule.analysis.has_block(ours, name):
                schedule_randomly(rng, ours, name, 3)
        if not check(ours.mod["main"], thorough):
            labels.append("wrong after more primitives")
    return labels


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--compile-every", type=int, default=20, help="the rest are interpreted")
    args = parser.parse_args()
    counts, seeds = Counter(), {}
    for seed in range(args.start, args.stop):
        for label in run_seed(seed, seed % args.compile_every == 0):
            counts[label] += 1
            seeds.setdefault(label, []).append(seed)
    for label, count in sorted(counts.items()):
        listed = label in FAILURES or "different" in label
        print(f"{count:6} {label}", *(seeds[label][:20] if listed else []))
    return int(any(label in counts for label in FAILURES))


if __name__ == "__main__":
    raise SystemExit(main())
