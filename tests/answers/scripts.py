"""Random TVMScript programs that update their arguments in place, each with its answer in NumPy.

A program is a few nests over the square matrices A, B and C. A nest may be a block or plain loops,
and some are then scheduled by hand.
"""

import contextlib
import textwrap

import numpy as np
import tvm
from tvm import s_tir
from tvm.script import tirx as T

import tvm_ext
from tests.answers.running import assert_right, draw, guarded, wide


def _nest(rng, name, spans, body, init=None, is_block=None):
    """`spans` has the bounds of the variables i, j and k, of which k is a reduction's."""
    is_block = rng.random() < 0.8 if is_block is None else is_block
    order = list(rng.permutation(list(spans))) if is_block and rng.random() < 0.4 else list(spans)
    heads = [f"for {x}{'0' * is_block} in range({spans[x][0]}, {spans[x][1]}):" for x in order]
    if not is_block:
        first = [] if init is None else [f"if k == {spans['k'][0]}:", f"    {init}"]
        lines = [*first, body]
    else:
        kinds = {x: "reduce" if x == "k" else "spatial" for x in spans}
        lines = [f"{x} = T.axis.{kinds[x]}(({a}, {b}), {x}0)" for x, (a, b) in spans.items()]
        lines += [] if init is None else ["with T.init():", f"    {init}"]
        heads, lines = [*heads, f'with T.sblock("{name}"):'], [*lines, body]
    nested = ["    " * depth + head for depth, head in enumerate(heads)]
    return "\n".join([*nested, *("    " * len(heads) + line for line in lines)])


def _product(rng, name, n, a, b, c):
    first, step = int(rng.choice([0, 0, 2])) % n, int(rng.choice([1, 1, 1, 2]))
    skipped, rows = int(rng.choice([0, 0, 1])) % n, (n + step - 1) // step
    place = f"{c}[{'i' if step == 1 else 'i * 2'}, j]"
    inits = {
        f"{place} = T.cast(0, DTYPE)": lambda old, x: 0 * old,
        f"{place} = {place} * T.cast(2, DTYPE)": lambda old, x: 2 * old,
        f"{place} = {a}[0, j]": lambda old, x: x[0, skipped:],
        None: lambda old, x: old,
    }
    init = list(inits)[rng.integers(len(inits))]
    spans = {"i": (0, rows), "j": (skipped, n), "k": (first, n)}

    def numpy(arrays):
        out, x, y = arrays[c][::step, skipped:], arrays[a], arrays[b]
        out[...] = inits[init](out, x) + x[:rows, first:] @ y[first:, skipped:]

    return _nest(rng, name, spans, f"{place} = {place} + {a}[i, k] * {b}[k, j]", init), numpy, True


def _update(rng, name, n, a, b, c):
    def numpy(arrays):
        arrays[c][...] = np.maximum(arrays[c], arrays[a].T) - arrays[b]

    body = f"{c}[i, j] = T.max({c}[i, j], {a}[j, i]) - {b}[i, j]"
    return _nest(rng, name, {"i": (0, n), "j": (0, n)}, body), numpy, False


def _stencil(rng, name, n, a, b, c):
    def numpy(arrays):
        arrays[c][1:-1] = arrays[a][2:] - arrays[a][:-2]

    body = f"{c}[i, j] = {a}[i + 1, j] - {a}[i - 1, j]"
    return _nest(rng, name, {"i": (1, max(n - 1, 1)), "j": (0, n)}, body), numpy, False


def _centred(rng, name, n, a, b, c):
    """Each row less its greatest element, which goes through a buffer of the function's own."""
    top, is_in_place = f"top_{name}", rng.random() < 0.5
    spans, source = {"i": (0, n), "k": (0, n)}, c if is_in_place else a
    fold = f"{top}[i] = T.max({top}[i], {source}[i, k])"
    first = _nest(rng, top, spans, fold, f"{top}[i] = T.min_value(DTYPE)")
    body = f"{c}[i, j] = {source}[i, j] - {top}[i]"
    second = _nest(rng, name, {"i": (0, n), "j": (0, n)}, body)

    def numpy(arrays):
        arrays[c][...] = arrays[source] - arrays[source].max(1, keepdims=True)

    return f"{first}\n{second}", numpy, False


def _recurrence(rng, name, n, a, b, c):
    """Its block calls both axes spatial, and is right only in the order of its loops."""

    def numpy(arrays):
        for i in range(1, n):
            arrays[c][i] = np.maximum(arrays[c][i - 1], arrays[a][i])

    body = f"{c}[i, j] = T.max({c}[i - 1, j], {a}[i, j])"
    return _nest(rng, f"serial_{name}", {"i": (1, n), "j": (0, n)}, body), numpy, False


def _scatter(rng, name, n, a, b, c):
    """Several rows are added to one, whatever the block claims."""
    is_data = rng.random() < 0.5
    place = f"{c}[{'picks[i]' if is_data else 'i // 2'}, j]"

    def numpy(arrays):
        np.add.at(arrays[c], arrays["picks"] if is_data else np.arange(n) // 2, arrays[a])

    spans = {"i": (0, n), "j": (0, n)}
    return _nest(rng, f"serial_{name}", spans, f"{place} = {place} + {a}[i, j]"), numpy, True


def _by_hand(rng, func):
    """Some of the usual primitives on each block that may have them, where TVM allows."""
    sch = s_tir.Schedule(func, error_render_level="none")
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        if sch.get(block).name_hint.startswith("serial") or rng.random() < 0.3:
            continue
        with contextlib.suppress(RuntimeError):
            loops = {sch.get(loop).loop_var.name[0]: loop for loop in sch.get_loops(block)}
            if "j" in loops:
                outer, inner = sch.split(loops["j"], [None, int(rng.choice([4, 8, 16]))])
                sch.reorder(loops["i"], outer, *([loops["k"]] if "k" in loops else []), inner)
                sch.vectorize(inner)
            if rng.random() < 0.3:
                sch.annotate(loops["i"], "pragma_auto_unroll_max_step", 16)
            if loops["i"].same_as(sch.get_loops(block)[0]) or "j" in loops:
                sch.parallel(loops["i"])
    return sch.mod["main"].with_attr("tirx.is_scheduled", bool(rng.integers(2)))


def check_script(seed, target="llvm"):
    rng = np.random.default_rng(seed)
    dtype = str(rng.choice(["float32"] * 4 + ["float64", "int32"]))
    n = int(rng.choice([1, 2, 5, 8, 17, 48, 100, 130, 256]))
    makers = [_product, _product, _update, _stencil, _centred, _recurrence, _scatter]
    nests = [
        makers[rng.integers(len(makers))](rng, f"s{number}", n, *rng.permutation(list("ABC")))
        for number in range(rng.integers(1, 4))
    ]
    while sum(is_sum for *_, is_sum in nests) > 2:
        nests.pop()
    body = "\n".join(text for text, *_ in nests)
    tops = [f"top_s{number}" for number in range(3) if f"top_s{number}" in body]
    body = "".join(f"{top} = T.sblock_alloc_buffer(({n},), DTYPE)\n" for top in tops) + body
    matrices = ", ".join(f"{x}: T.Buffer(({n}, {n}), DTYPE)" for x in "ABC")
    head = f'@T.prim_func(s_tir=True)\ndef main({matrices}, picks: T.Buffer(({n},), "int32")):\n'
    source = (head + textwrap.indent(body, "    ")).replace("DTYPE", repr(dtype))
    func = tvm.script.from_source(source, {"T": T})
    is_by_hand = rng.random() < 0.3 and "T.sblock(" in source and target != "cuda"
    try:
        kernel = tvm_ext.build(_by_hand(rng, func) if is_by_hand else func, target)
        for at_end in (True, False):
            arrays = {x: draw(rng, (n, n), dtype) for x in "ABC"}
            arrays["picks"] = rng.integers(n, size=n, dtype="int32")
            if at_end and "float" in dtype and "k] *" not in source:
                arrays["A"].flat[rng.integers(n * n)] = np.nan
            got = {name: guarded(x, at_end) for name, x in arrays.items()}
            kernel(*got.values())
            want = {name: wide(x).copy() for name, x in arrays.items()}
            for _, numpy, _ in nests:
                numpy(want)
            for name in "ABC":
                scale = max(np.nanmax(np.abs(np.append(x, 1))) for x in want.values())
                assert_right(got[name], want[name], scale=scale, ulps=16)
    except Exception as error:
        raise AssertionError(f"{error!r}, by hand: {is_by_hand}, from\n{source}") from error
    return 2
