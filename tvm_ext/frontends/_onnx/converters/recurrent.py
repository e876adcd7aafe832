"""LSTM, GRU and RNN. The usual cells have a kernel, and any other is a loop."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from .... import lowering
from ....lowering import Cell, Term, check_choice, concat, stack, where
from .._table import formula
from . import activations

_Function: TypeAlias = Callable[[Term], Term]
# Each function, and the defaults of those of alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Term], tuple[float, ...]]] = {
    "relu": (activations.relu, ()),
    "tanh": (lowering.tanh, ()),
    "sigmoid": (lowering.sigmoid, ()),
    "affine": (lambda x, a, b: x * a + b, (1.0, 0.0)),
    "leakyrelu": (lowering.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, a: where(x > a, x, 0), (1.0,)),
    "scaledtanh": (lambda x, a, b: lowering.tanh(x * b) * a, (1.0, 1.0)),
    "hardsigmoid": (lambda x, a, b: activations.hard_sigmoid(x, alpha=a, beta=b), (0.2, 0.5)),
    "elu": (lambda x, a: activations.elu(x, alpha=a), (1.0,)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (activations.softplus, ()),
}
# For each mode of the kernel: its activations, and where ONNX has each of its gates.
_KERNELS = {
    "LSTM": (["sigmoid", "tanh", "tanh"], [0, 2, 3, 1]),
    "GRU": (["sigmoid", "tanh"], [1, 0, 2]),
    "RNN_TANH": (["tanh"], [0]),
    "RNN_RELU": (["relu"], [0]),
}


class _Options(NamedTuple):
    """The attributes that the three share."""

    activations: Sequence[str] | None
    alphas: Sequence[float]
    betas: Sequence[float]
    clip: float | None
    direction: str
    hidden_size: int | None
    layout: int

    def functions(self, names: Sequence[str]) -> Iterator[_Function]:
        """Each takes the next alpha and beta only if it has a use for them."""
        given = iter(self.alphas), iter(self.betas)
        for name in names:
            check_choice("an activation", name, *_ACTIVATIONS)
            function, defaults = _ACTIVATIONS[name]
            numbers = [next(left, default) for left, default in zip(given, defaults, strict=False)]
            yield functools.partial(lambda f, numbers, x: f(x, *numbers), function, numbers)

    def clipped(self, x: Term) -> Term:
        return x if self.clip is None else lowering.clip_to_numbers(x, -self.clip, self.clip)


# The next states, from a direction's number, its activations, its weights, the input's part of the
# gates, and the last states.
_Step: TypeAlias = Callable[[int, Sequence[_Function], Cell, Term, list[Term]], list[Term]]


def _gates(x: Term, count: int) -> list[Term]:
    return lowering.split(x, -1, [x.shape[-1] // count] * count)


def _in_kernel_order(cell: Cell, order: Sequence[int]) -> Cell:
    ctx, hidden = cell.hidden_weight.ctx, cell.hidden_weight.shape[1]
    rows = lowering.tensor(
        ctx, [gate * hidden + i for gate in order for i in range(hidden)], "int64"
    )
    return Cell(*(weights.take(rows, 0) for weights in cell))


def _layer(
    mode: str,
    how: _Options,
    step: _Step,
    has_kernel: bool,
    inputs: tuple[Term, Term, Term, Term | None, Term | None],
    initial: Sequence[Term | None],
) -> tuple[Term, ...]:
    x, w, r, b, lengths = inputs
    check_choice("direction", how.direction, "forward", "reverse", "bidirectional")
    x.require_rank("X", 3)
    r.require_rank("R", 3)
    ctx, directions, (defaults, order) = (
        x.ctx,
        1 + (how.direction == "bidirectional"),
        _KERNELS[mode],
    )
    x, hidden = x.moved(1, 0) if how.layout else x, how.hidden_size or r.shape[2]
    width, shape = len(order) * hidden, [directions, x.shape[1], hidden]
    r, w = (
        r.require([directions, width, hidden], "R"),
        w.require([directions, width, w.shape[-1]], "W"),
    )
    x = x.require([*x.shape[:2], w.shape[2]], "X")
    b = (
        b.require([directions, 2 * width], "B")
        if b
        else lowering.full(ctx, [directions, 2 * width], 0, x.dtype)
    )
    cells = [Cell(w.pick(0, d), r.pick(0, d), *_gates(b.pick(0, d), 2)) for d in range(directions)]
    states = [
        (z.moved(1, 0) if how.layout else z).require(shape, "an initial state")
        if z
        else lowering.full(ctx, shape, 0, x.dtype)
        for z in initial
    ]
    names = [name.lower() for name in how.activations or defaults * directions]
    ctx.require(len(names) >= len(defaults) * directions, "it has too few activations")
    names = names[: len(defaults) * directions]
    mode = "RNN_RELU" if names == ["relu"] * directions and mode == "RNN_TANH" else mode

    def backwards(z: Term, is_backwards: bool) -> Term:
        return lowering.reversed_sequences(z, lengths) if is_backwards else z

    x = backwards(x, how.direction == "reverse")
    is_usual = how.clip is None and names == _KERNELS[mode][0] * directions
    if has_kernel and is_usual and isinstance(hidden, int):
        layer = [_in_kernel_order(cell, order) for cell in cells]
        y, last = lowering.recurrent_layers(x, [layer], states, mode, lengths)
        y = y.reshape([*y.shape[:2], directions, hidden])
    else:
        functions, results = list(how.functions(names)), []
        for d, cell in enumerate(cells):
            driven = backwards(x, d > 0) @ cell.input_weight.moved(0, 1) + cell.input_bias
            own = functools.partial(step, d, functions[d * len(defaults) :], cell)
            made, ends = lowering.recurrent_loop(
                driven, [z.pick(0, d) for z in states], own, lengths
            )
            results.append([backwards(made, d > 0).unsqueeze(2), *ends])
        each, *lasts = zip(*results, strict=True)
        y, last = concat(each, 2), [stack(ends, 0) for ends in lasts]
    y = backwards(y, how.direction == "reverse")
    return (y.moved(1, 0), *(z.moved(1, 0) for z in last)) if how.layout else (y.moved(2, 1), *last)


def _from_state(cell: Cell, state: Term) -> Term:
    return state @ cell.hidden_weight.moved(0, 1) + cell.hidden_bias


@formula("RNN")
def rnn(
    x: Term,
    w: Term,
    r: Term,
    b: Term | None = None,
    sequence_lens: Term | None = None,
    initial_h: Term | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Term, ...]:
    how = _Options(
        activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    )

    def step(_: int, f: Sequence[_Function], cell: Cell, x: Term, old: list[Term]) -> list[Term]:
        return [f[0](how.clipped(x + _from_state(cell, old[0])))]

    return _layer("RNN_TANH", how, step, True, (x, w, r, b, sequence_lens), [initial_h])


@formula("GRU")
def gru(
    x: Term,
    w: Term,
    r: Term,
    b: Term | None = None,
    sequence_lens: Term | None = None,
    initial_h: Term | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Term, ...]:
    how = _Options(
        activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    )

    def step(_: int, f: Sequence[_Function], cell: Cell, x: Term, old: list[Term]) -> list[Term]:
        outer, inner = _gates(x, 3), _gates(_from_state(cell, old[0]), 3)
        update, reset = (f[0](how.clipped(outer[i] + inner[i])) for i in (0, 1))
        if linear_before_reset:
            memory = reset * inner[2]
        else:
            size = reset.shape[-1]
            memory = _from_state(Cell(*(z.part(0, 2 * size, size) for z in cell)), reset * old[0])
        return [(1 - update) * f[1](how.clipped(outer[2] + memory)) + update * old[0]]

    has_kernel = bool(linear_before_reset)
    return _layer("GRU", how, step, has_kernel, (x, w, r, b, sequence_lens), [initial_h])


@formula("LSTM")
def lstm(
    x: Term,
    w: Term,
    r: Term,
    b: Term | None = None,
    sequence_lens: Term | None = None,
    initial_h: Term | None = None,
    initial_c: Term | None = None,
    peepholes: Term | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Term, ...]:
    how = _Options(
        activations, activation_alpha, activation_beta, clip, direction, hidden_size, layout
    )
    peepholes = peepholes and peepholes.require([r.shape[0], 3 * r.shape[-1]], "P")

    def step(d: int, f: Sequence[_Function], cell: Cell, x: Term, old: list[Term]) -> list[Term]:
        sums = _gates(x + _from_state(cell, old[0]), 4)

        def gate(number: int, memory: Term) -> Term:
            total = sums[number]
            if peepholes is not None:
                total = total + _gates(peepholes.pick(0, d), 3)[number] * memory
            return f[0](how.clipped(total))

        taken = gate(0, old[1])
        kept = 1 - taken if input_forget else gate(2, old[1])
        memory = kept * old[1] + taken * f[1](how.clipped(sums[3]))
        return [gate(1, memory) * f[2](memory), memory]

    has_kernel = peepholes is None and not input_forget
    return _layer(
        "LSTM", how, step, has_kernel, (x, w, r, b, sequence_lens), [initial_h, initial_c]
    )
