"""Seeded random programs of loops, branches, views and writes, beside the same steps in NumPy.

They are where a write in place could spoil a tensor that something else still reads.
"""

import numpy as np

from .programs import Builder

VARIABLES, ROWS = 3, 4
SIMPLE = ("write", "write", "scatter", "add", "alias", "view", "swap", "append")


def draw(random, depth):
    """Statements, each a kind, two variables, a number, and the blocks within it."""
    statements = []
    for _ in range(random.integers(1, 5)):
        kind = random.choice([*SIMPLE, *["loop", "loop", "branch"] * (depth > 0)])
        blocks = [draw(random, depth - 1) for _ in range({"loop": 1, "branch": 2}.get(kind, 0))]
        statements.append((kind, *random.integers(VARIABLES, size=3).tolist(), blocks))
    return statements


def in_numpy(statements, v, i, counts, array):
    for kind, a, b, k, blocks in statements:
        v = list(v)
        if kind in ("write", "scatter"):
            v[a] = np.where(np.arange(ROWS)[:, None] == i, v[b][k] + 1, v[a])
        elif kind == "add":
            v[a] = v[a] + v[b]
        elif kind in ("alias", "view"):
            v[a] = v[b]
        elif kind == "swap":
            v[a], v[b] = v[b], v[a]
        elif kind == "append":
            array.append(v[a])
        elif kind == "branch":
            v = in_numpy(blocks[i >= counts[k]], v, i, counts, array)
        for j in range(counts[k] if kind == "loop" else 0):
            v = in_numpy(blocks[0], v, j, counts, array)
    return v


def in_paddle(p, statements, v, i, counts, array):
    def reshaped(x, *shape):
        return p.op("reshape", x, p.op("full_int_array", value=shape, dtype="int64"))

    def inner(block, v, i):
        return in_paddle(p, block, v, i, counts, array)

    def run(v, kind, a, b, k, blocks):
        if kind in ("write", "scatter"):
            row = p.op("add", p.op("gather", v[b], p.number(k), p.number(0)), p.number(1, "int32"))
            scatters = kind == "scatter"
            v[a] = (
                p.op("scatter", v[a], reshaped(i, 1), reshaped(row, 1, 2))
                if scatters
                else p.with_row(v[a], i, row)
            )
        elif kind == "add":
            v[a] = p.op("add", v[a], v[b])
        elif kind in ("alias", "view"):
            v[a] = reshaped(reshaped(v[b], -1), ROWS, 2) if kind == "view" else v[b]
        elif kind == "swap":
            v[a], v[b] = v[b], v[a]
        elif kind == "append":
            p.array("array_write_", array, v[a], p.op("array_length", array))
        elif kind == "branch":
            then, otherwise = (lambda block=block: inner(block, v, i) for block in blocks)
            return p.branch(p.op("less_than", i, counts[k]), then, otherwise)
        else:
            return p.repeat(counts[k], v, lambda j, *v: inner(blocks[0], v, j))
        return v

    for statement in statements:
        v = run(list(v), *statement)
    return v


def check_program(seed, compile_model):
    random = np.random.default_rng(seed)
    statements = [*draw(random, 1), ("loop", 0, 0, 0, [draw(random, 2)]), *draw(random, 0)]
    p, weight = Builder(), random.integers(9, size=(ROWS, 2), dtype="int32")
    x = p.input("x", (-1 if seed % 2 else ROWS, 2), "int32")
    counts = [p.input(f"n{k}", (), "int64") for k in range(VARIABLES)]
    array = p.array("array_write_", p.array(), x, p.number(0))
    start = [x, p.weight(weight), p.op("add", x, x)]
    results = in_paddle(p, statements, start, p.number(0), counts, array)
    joined, _ = p.op("array_to_tensor", array, results=2, axis=0)
    model = compile_model(p.program(*results, joined))
    for numbers in ([3, 2, 1], [0, 1, 2], [1, 4, 0], [4, 0, 3]):
        given = random.integers(9, size=(ROWS, 2), dtype="int32")
        items, passed = [given], given.copy()
        expected = in_numpy(statements, [given, weight, 2 * given], 0, numbers, items)
        got = model(passed, *map(np.array, numbers))
        np.testing.assert_equal([*got, passed], [*expected, np.concatenate(items), given])
