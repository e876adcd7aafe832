"""Python functions with branches, loops and lists, which Paddle turns into control flow.

Importing this needs no Paddle. An entry without parameters makes a layer.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Flow(NamedTuple):
    function: Callable
    runs: list
    versions: tuple
    is_open: bool


FLOWS = {}
p = None  # `export.py` puts Paddle here, as Paddle 2 loses the closure of what it converts
_random = np.random.default_rng(0)


def nested_branches(x, k):
    if k < 1:
        y, z = x * 2, x
    elif k < 3:
        y = p.concat([x, x + 1])
        z = x - 1 if k == 1 else p.exp(x)
    else:
        y, z = x[:1], x.tanh()
    return y + 1, z


def checked_in_branch(x, k):
    if k > 0:  # noqa: SIM108
        y = x.reshape([-1, 10])[2]
    else:
        y = x[0]
    return y


def impossible_branch(x, k):
    y = x[0]
    if k > 0:
        y = p.gather(x, p.full([1], 9, "int64"))[0]
    return y


def growing(x, n):
    i, y = p.zeros([], "int64"), x
    while i < n:
        y = p.concat([y, y[-1:] * 0.5 + x[:1]])
        i += 1
    return y, i


def swapping(x, n):
    a, b = x, x + 1
    for _ in range(n):
        a, b = b, a + b
    return a, b


def break_and_continue(x, n):
    for i in range(n):
        if i % 3 == 1:
            continue
        x = x * 0.9 + 1
        if x.sum() > 20:
            break
    return x


def nested_writes(x, n):
    y = p.zeros([4, 5])
    for i in range(n):
        for j in range(i + 1):
            if (i + j) % 2 == 0:
                y[i, j] = x[j, i] + y[i - 1, j]
    return y


def old_value_read_after_write(x, n):
    y, total, last = x * 1, p.zeros([12]), x * 0
    for i in range(n):
        flat, last = y.flatten().clone(), y.clone()
        y[i] = y[i - 1] + 1
        total = total * 0.5 + flat + y.flatten()
    return y, total, last


def write_to_an_input(x, n):
    y = x.clone()
    for i in range(n):
        y[i, ::-2] = 7.0
        y = p.scatter(y, (i + 1).reshape([1]), y[:1] * 2)
    return y, x + 1


def collected(x):
    rows = []
    for i in range(p.shape(x)[0]):
        rows.append(x[i] * 2)
    return p.stack(rows), p.stack(rows, 1), p.concat(rows), rows[-1], rows[0]


def ragged(x):
    parts = []
    for i in range(p.shape(x)[0]):
        parts.append(x[: i + 1])
    return p.concat(parts)


def one_turn(x):
    parts = []
    for i in range(p.shape(x)[0]):
        parts.append(x[i : i + 1] + 1)
    return p.concat(parts)


def array_read_back(x, n):
    zero = p.zeros([1], "int64")
    items = p.tensor.array_write(x, zero)
    for i in range(n):
        last = p.tensor.array_read(items, zero + i)
        p.tensor.array_write(p.concat([last, last[:1] + 1]), zero + i + 1, items)
    p.tensor.array_write(x * 3, zero, items)
    return p.tensor.array_read(items, zero + n), items[0], p.tensor.array_length(items)


def popped(x, n):
    items = []
    for i in range(n):
        items.append(x + i.astype("float32"))
    last = items.pop()
    return p.concat(items), last


def defined_in_loop(x, n):
    for i in range(n):
        row = x[i:] * 2
    return row


def sum_from_a_number(x, n):
    total = p.zeros([])
    for i in range(n):
        total = total + x[i]
    return total


def asserted(x, k):
    for i in range(k):  # outside a region, saving would drop the assertion
        assert i < 3
        x = x * 2
    return x


def sized_by_tensors(x, size):
    weight = p.full([2, 2, 3, 3], 0.5)
    return p.nn.functional.conv2d_transpose(x, weight, stride=2, output_size=[size[:1], size[1:]])


def broadcast(x, y):
    return p.broadcast_tensors([x, y, x[:1, :1]])


def two_stages(features, scores, deltas, sizes):
    """The skeleton of a Faster R-CNN. An image of size 0 has no proposals."""
    centres = p.stack(p.meshgrid(p.arange(6.0), p.arange(6.0)), -1).unsqueeze(2) * 8
    anchors, found, counts = p.concat([centres - 9, centres + 9], -1), [], []
    for i in range(p.shape(scores)[0]):
        one = [x[i : i + 1] for x in (scores, deltas * 0.5, sizes)]
        rois, _, count = p.vision.ops.generate_proposals(
            *one, anchors, p.ones_like(anchors), 20, 5, 0.9, 4.0, return_rois_num=True
        )
        found.append(rois)
        counts.append(count.astype("int32"))
    levels, order, numbers = p.vision.ops.distribute_fpn_proposals(
        p.concat(found), 2, 3, 3, 16, rois_num=p.concat(counts)
    )
    pooled = [p.vision.ops.roi_align(features, levels[k], numbers[k], 2, 0.125) for k in (0, 1)]
    return p.gather(p.concat(pooled), order), p.concat(counts)


def images(*sizes):
    count = len(sizes)
    return [
        (count, 8, 6, 6),
        (count, 1, 6, 6),
        (count, 4, 6, 6),
        np.float32([[n, n] for n in sizes]),
    ]


def layers_inside():
    class Net(p.nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.step, self.last = (p.nn.Conv2D(4, 4, 3, padding=1) for _ in range(3))
            self.keys = p.nn.Linear(6, 6)

        def forward(self, x, n):
            y = x = self.first(x)
            for _ in range(n):
                y = p.nn.functional.relu(self.step(y) + self.keys(x))
            if n > 1:
                y = self.last(x) + y
            return y

    return Net()


def flow(function, *runs, versions=(2, 3), is_open=False):
    """In a run, a tuple is the shape of a random float32 input, and a number is an int64."""

    def array(x):
        return _random.standard_normal(x, "float32") if isinstance(x, tuple) else np.array(x)

    inputs = [list(map(array, run)) for run in runs]
    FLOWS[function.__name__] = Flow(function, inputs, versions, is_open)


# A decorator would not do: Paddle applies it again to what it has converted.
flow(nested_branches, [(2, 3), 0], [(2, 3), 1], [(2, 3), 2], [(2, 3), 7])
flow(checked_in_branch, [(3, 4), 0], [(6, 5), 1], [(5, 5), 0], is_open=True)
flow(impossible_branch, [(3, 4), 0])
flow(growing, [(1, 3), 0], [(2, 3), 1], [(3, 2), 5], is_open=True)
flow(swapping, [(2, 2), 0], [(2, 2), 1], [(2, 2), 6])
flow(break_and_continue, [(3,), 0], [(3,), 3], [(3,), 50])
flow(nested_writes, [(4, 5), 0], [(4, 5), 3], [(4, 5), 4])
flow(old_value_read_after_write, [(4, 3), 1], [(4, 3), 4])
flow(write_to_an_input, [(4, 3), 1], [(4, 3), 3])
flow(collected, [(1, 3)], [(5, 2)], is_open=True)
# Paddle 3 joins only tensors of one shape.
flow(ragged, [(1, 3)], [(5, 2)], versions=(2,), is_open=True)
flow(one_turn, [(1, 3)])
flow(array_read_back, [(2,), 1], [(2,), 5])
flow(popped, [(2,), 2], [(2,), 5])
flow(defined_in_loop, [(4, 3), 1], [(4, 3), 3])
flow(sum_from_a_number, [(4, 3), 1], [(4, 3), 4])
flow(asserted, [(2, 3), 2])
flow(sized_by_tensors, [(1, 2, 3, 4), [7, 10]], [(1, 2, 3, 4), [8, 9]], versions=(3,))
flow(broadcast, [(2, 1), (3,)])
flow(two_stages, images(48), images(0), images(48, 0, 40), versions=(2,), is_open=True)
flow(layers_inside, [(2, 4, 6, 6), 0], [(2, 4, 6, 6), 3])
