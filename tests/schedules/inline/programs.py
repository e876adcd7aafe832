"""Random programs in which block C reads what block B writes."""

import contextlib
import math
import random
from dataclasses import dataclass

from tvm import s_tir, te, tirx

_MAX_ELEMENTS = 400


@dataclass
class Program:
    func: tirx.PrimFunc
    sizes: dict  # a value for each symbolic size
    must_inline: bool  # the read is injective or a broadcast, and nothing stands in the way


# Each step takes a shape, and returns the shape that it indexes into and the map of indices.


def _at_axis(rng, shape, size, index):
    a = rng.randrange(len(shape))
    new = [*shape[:a], size(shape[a]), *shape[a + 1 :]]
    return new, lambda i: [*i[:a], index(i[a], shape[a]), *i[a + 1 :]]


def permute(rng, shape):
    order = rng.sample(range(len(shape)), len(shape))
    return [shape[a] for a in order], lambda i: [i[a] for a in order]


def offset(rng, shape):
    before, after = rng.randint(0, 2), rng.randint(0, 2)
    return _at_axis(rng, shape, lambda n: n + before + after, lambda i, n: i + before)


def stride(rng, shape):
    step = rng.randint(2, 3)
    return _at_axis(rng, shape, lambda n: n * step, lambda i, n: i * step)


def reverse(rng, shape):
    return _at_axis(rng, shape, lambda n: n, lambda i, n: n - 1 - i)


def roll(rng, shape):
    shift = rng.choice([-2, -1, 1, 3])
    return _at_axis(rng, shape, lambda n: n, lambda i, n: (i + shift) % n)


def shuffle(rng, shape):
    def index(i, n):
        return i * next(k for k in (3, 5, 7, 11) if math.gcd(k, n) == 1) % n

    return _at_axis(rng, shape, lambda n: n, index)


def skew(rng, shape):
    if len(shape) < 2:
        return reverse(rng, shape)
    a, b = rng.sample(range(len(shape)), 2)
    new = [n + shape[b] - 1 if axis == a else n for axis, n in enumerate(shape)]
    return new, lambda i: [x + i[b] if axis == a else x for axis, x in enumerate(i)]


def diagonal(rng, shape):
    a = rng.randrange(len(shape))
    return [*shape, shape[a]], lambda i: [*i, i[a]]


def pick(rng, shape):
    a, size = rng.randint(0, len(shape)), rng.randint(1, 3)
    row = rng.randrange(size)
    return [*shape[:a], size, *shape[a:]], lambda i: [*i[:a], row, *i[a:]]


def reshape(rng, shape):
    total = math.prod(shape)
    if isinstance(total, int):
        new = []
        for _ in range(rng.randint(0, 2)):
            new.append(rng.choice([d for d in range(1, total + 1) if total % d == 0]))
            total //= new[-1]
        new.append(total)
    else:
        new = rng.choice([[total], shape[::-1]])

    def index(i):
        flat = 0
        for x, n in zip(i, shape, strict=True):
            flat = flat * n + x
        digits = []
        for n in new[:0:-1]:
            digits.append(flat % n)
            flat //= n
        return [flat, *digits[::-1]]

    return new, index


def broadcast(rng, shape):
    a = rng.randrange(len(shape))
    return shape[:a] + shape[a + 1 :], lambda i: i[:a] + i[a + 1 :]


def repeat(rng, shape):
    return _at_axis(rng, shape, lambda n: (n + 1) // 2, lambda i, n: i // 2)


def window(rng, shape):
    if len(shape) < 2:
        return repeat(rng, shape)
    return [shape[0] + shape[1] - 1, *shape[2:]], lambda i: [i[0] + i[1], *i[2:]]


_INJECTIVE = [
    permute,
    permute,
    offset,
    stride,
    reverse,
    roll,
    skew,
    diagonal,
    pick,
    reshape,
    reshape,
]


def _read(rng, shape, symbolic):
    """A composition of steps, and whether it is among those that must be inlined."""
    maps, promised = [], True
    for number in range(rng.choice([0, 1, 1, 2, 2, 3])):
        choices = [*_INJECTIVE, broadcast, *([] if symbolic else [shuffle, repeat, window])]
        step = rng.choice(choices) if shape else pick
        new, index = step(rng, shape)
        if symbolic or math.prod(new) <= _MAX_ELEMENTS:
            promised &= step not in (repeat, window) and not (step is broadcast and number)
            shape = new
            maps.append(index)

    def read(indices):
        indices = list(indices)
        for index in maps:
            indices = index(indices)
        return tuple(indices)

    return shape, read, promised and not (symbolic and len(maps) > 1)


def _producer(rng, shape, const):
    kind = rng.choice(["plain"] * 6 + ["narrow", "let", "sum", "sum", "max", "argmax"])
    if kind in ("plain", "narrow", "let"):
        a = te.placeholder(shape, "int32", name="a")
        t = tirx.Var("t", "int32")
        body = {
            "plain": lambda *i: a[i] * 2 + 1,
            "narrow": lambda *i: (a[i] * 19).astype("int8"),
            "let": lambda *i: tirx.Let(t, a[i] + 1, t * t),
        }[kind]
        return a, te.compute(shape, body, name="B"), False
    extents = [
        const(rng.randint(1, 5)) for _ in range(1 if kind == "argmax" else rng.randint(1, 2))
    ]
    a = te.placeholder([*shape, *extents], "int32", name="a")
    ks = [te.reduce_axis((const(0), n), f"k{number}") for number, n in enumerate(extents)]
    if kind != "argmax":
        reducer = te.sum if kind == "sum" else te.max
        return a, te.compute(shape, lambda *i: reducer(a[(*i, *ks)], axis=ks), name="B"), True

    def better(x, y):
        wins = tirx.any(x[1] > y[1], tirx.all(x[1] == y[1], x[0] < y[0]))
        return tirx.Select(wins, x[0], y[0]), tirx.Select(wins, x[1], y[1])

    argmax = te.comm_reducer(better, lambda s, t: (tirx.const(-1, s), tirx.const(-99, t)))
    pair = te.compute(
        shape, lambda *i: argmax((ks[0].var.astype("int32"), a[(*i, *ks)]), axis=ks), name="B"
    )
    return a, pair[rng.randrange(2)], True


def schedule_randomly(rng, sch, name, steps):
    """Apply random loop primitives to a block, skipping those that TVM refuses."""
    for _ in range(steps):
        loops = sch.get_loops(name)
        serial = [sch.get(loop).kind == tirx.ForKind.SERIAL for loop in loops]
        if not loops or not all(serial):
            return
        at, lanes = rng.randrange(len(loops)), sch.get(loops[-1]).extent
        action = rng.choice(
            ["split", "split", "fuse", "reorder", "reorder", "parallel", "vectorize"]
        )
        with contextlib.suppress(s_tir.ScheduleError):
            if action == "split":
                sch.split(loops[at], [None, rng.randint(2, 4)])
            elif action == "fuse" and at + 1 < len(loops):
                sch.fuse(loops[at], loops[at + 1])
            elif action == "reorder":
                sch.reorder(*rng.sample(list(loops), len(loops)))
            elif action == "parallel":
                sch.parallel(loops[0])
            elif action == "vectorize" and isinstance(lanes, tirx.IntImm) and lanes.value > 1:
                sch.vectorize(loops[-1])


def _restructure(rng, sch, reduces):
    """Nest the blocks in each other's loops, or in a new block."""
    action = rng.choice(["compute_at", "reverse_compute_at", "blockize", "decompose"])
    loops = sch.get_loops("C" if action == "compute_at" else "B")
    if not loops:
        return
    loop = rng.choice(loops)
    if action == "compute_at":
        sch.compute_at("B", loop, preserve_unit_loops=rng.random() < 0.5)
    elif action == "reverse_compute_at":
        sch.reverse_compute_at("C", loop)
    elif action == "decompose" and reduces:
        sch.decompose_reduction("B", loop)
    else:
        sch.blockize(loop)


def make_program(seed):
    rng = random.Random(seed)
    dtype = rng.choice(["int32", "int32", "int64"])
    symbolic = rng.random() < 0.15
    shape = [rng.randint(1, 6) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3]))]
    sizes = {f"n{axis}": n for axis, n in enumerate(shape) if symbolic and rng.random() < 0.7}
    shape = [te.var(f"n{a}", dtype) if f"n{a}" in sizes else n for a, n in enumerate(shape)]

    def const(n):
        return tirx.const(n, dtype) if isinstance(n, int) else n

    source, read, promised = _read(rng, shape, bool(sizes))
    shape, source = [const(n) for n in shape], [const(n) for n in source]
    a, b, reduces = _producer(rng, source, const)
    bias = te.placeholder(shape, "int32", name="bias")
    other = te.compute(shape, lambda *i: bias[i] - 3, name="X")

    def value(i):
        return b[tuple(map(const, read(i)))].astype("int32")

    def mirrored(i):
        return value([n - 1 - x for x, n in zip(i, shape, strict=True)])

    def padded(*i):
        return tirx.if_then_else(i[0] >= 1, value([i[0] - 1, *i[1:]]), 5) if i else value(i)

    kinds = {
        "copy": lambda *i: value(i),
        "relu": lambda *i: tirx.max(value(i) + bias[i], 0),
        "square": lambda *i: value(i) * value(i),
        "position": lambda *i: value(i) + sum(x.astype("int32") * 7**n for n, x in enumerate(i)),
        "two producers": lambda *i: other[i] * value(i),
        "two elements": lambda *i: value(i) - mirrored(i),
        "padded": padded,
    }
    kind = rng.choices(list(kinds), [3, 6, 3, 4, 2, 1, 1])[0]
    c = te.compute(shape, kinds[kind], name="C")
    after = rng.choices(["none", "chain", "sibling"], [15, 3, 1])[0]
    outputs = [c]
    if after == "chain":
        outputs = [te.compute(shape, lambda *i: c[i] + 1, name="D")]
    elif after == "sibling":
        outputs.append(te.compute(source, lambda *i: b[i] - 1, name="D"))
    promised &= kind not in ("two elements", "padded") and after != "sibling"

    params = [a, bias, *outputs]
    if sizes:  # a size can only be read off a dimension that is nothing else
        params.insert(0, te.placeholder([n for n in shape if isinstance(n, tirx.Var)], name="dims"))
    sch = s_tir.Schedule(te.create_prim_func(params))
    if rng.random() < 0.4:
        schedule_randomly(rng, sch, "B", rng.randint(1, 3))
        promised &= not reduces
    if rng.random() < 0.25:
        schedule_randomly(rng, sch, "C", rng.randint(1, 3))
        promised &= not sizes
    if rng.random() < 0.2:
        promised = False
        trial = sch.copy()
        with contextlib.suppress(RuntimeError, ValueError):
            _restructure(rng, trial, reduces)
            sch = trial
    return Program(sch.mod["main"], sizes, promised)
