"""The steps through time of one layer of an LSTM, a GRU or a plain recurrent network."""

from collections.abc import Callable

from tvm import te, tirx

from .._tirkit import dtype_of, int64, static

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def recurrence(
    driven: te.Tensor,
    weight: te.Tensor,
    bias: te.Tensor,
    hidden: te.Tensor,
    cell: te.Tensor,
    lengths: te.Tensor,
    mode: str,
    projection: te.Tensor | None = None,
) -> list[te.Tensor]:
    """Each step's hidden state (`[T, B, D, H]`), and the last hidden and cell states.

    `driven` (`[T, B, D, G * H]`) is the input's part of each gate, `weight` (`[D, H, G * H]`) and
    `bias` give the state's part, and `hidden` and `cell` are `[D, B, H]`. Direction 1 runs
    backwards. Beyond a sequence's length the result is 0. Only an LSTM uses its cell.

    An LSTM's `projection` (`[D, H, P]`) maps each hidden state to `P` elements, which `hidden`,
    the rows of `weight` and the results then have.
    """
    steps, batch, directions, _ = map(int64, driven.shape)
    size, dtype = int(cell.shape[2]), dtype_of(driven)
    # Row `s` of a state is its value after `s` steps.
    h, c = (te.placeholder([steps + 1, *map(int64, x.shape)], dtype) for x in (hidden, cell))

    def time(s: tirx.Expr, d: tirx.Expr) -> tirx.Expr:
        return s - 1 if static(directions) == 1 else tirx.Select(d > 0, steps - s, s - 1)

    def stage(name: str, like: te.Tensor, element: Callable[..., tirx.Expr]) -> te.Tensor:
        return te.compute(like.shape, element, name=name)

    def next_state(name: str, old: te.Tensor, new: Callable[..., tirx.Expr]) -> te.Tensor:
        """A sequence that has ended, or going backwards has not begun, keeps its state."""

        def element(s: tirx.Var, d: tirx.Var, b: tirx.Var, j: tirx.Var) -> tirx.Expr:
            return tirx.Select(time(s, d) < lengths(b), new(s, d, b, j), old(s - 1, d, b, j))

        return stage(name, old, element)

    inner = _product("gates", h, weight, 1)

    def parts(gate: int, s: tirx.Var, d: tirx.Var, b: tirx.Var, j: tirx.Var) -> list[tirx.Expr]:
        column = j + gate * size
        return [driven(time(s, d), b, d, column), inner(s, d, b, column) + bias(d, column)]

    def total(gate: int, *at: tirx.Var) -> tirx.Expr:
        return tirx.Add(*parts(gate, *at))

    def gate(number: int, *at: tirx.Var) -> tirx.Expr:
        return tirx.sigmoid(total(number, *at))

    def lstm_cell(s: tirx.Var, *at: tirx.Var) -> tirx.Expr:
        return gate(1, s, *at) * c(s - 1, *at) + gate(0, s, *at) * tirx.tanh(total(2, s, *at))

    def gru(s: tirx.Var, *at: tirx.Var) -> tirx.Expr:
        outer, own = parts(2, s, *at)
        new = tirx.tanh(outer + gate(0, s, *at) * own)
        return (h(s - 1, *at) - new) * gate(1, s, *at) + new

    def plain(*at: tirx.Var) -> tirx.Expr:
        value = total(0, *at)
        return tirx.tanh(value) if mode == "RNN_TANH" else tirx.max(tirx.const(0, dtype), value)

    if mode == "LSTM":
        cells = next_state("cell", c, lstm_cell)
        output = stage("output", c, lambda *at: gate(3, *at) * tirx.tanh(cells(*at)))
        output = output if projection is None else _product("projected", output, projection, 0)
        updates = [next_state("hidden", h, output), cells]
    else:
        updates = [next_state("hidden", h, gru if mode == "GRU" else plain)]
    firsts = [_as_row(x) for x in (hidden, cell)[: len(updates)]]
    scanned = te.scan(firsts, updates, [h, c][: len(updates)], name="recurrence")
    states = scanned if isinstance(scanned, list) else [scanned]

    def result(t: tirx.Var, b: tirx.Var, d: tirx.Var, j: tirx.Var) -> tirx.Expr:
        value = states[0](tirx.Select(d > 0, steps - t, t + 1), d, b, j)
        return tirx.Select(t < lengths(b), value, tirx.const(0, dtype))

    results = te.compute([steps, batch, directions, h.shape[3]], result, name="states")
    return [results, *(_row(x, steps) for x in (states[0], states[-1]))]


def _product(name: str, x: te.Tensor, matrices: te.Tensor, back: int) -> te.Tensor:
    """For each step and direction, the rows of `x` from `back` steps before times a matrix."""
    k = te.reduce_axis((0, int64(matrices.shape[1])))
    shape = [*x.shape[:3], int64(matrices.shape[2])]
    return te.compute(
        shape, lambda s, d, b, j: te.sum(x(s - back, d, b, k) * matrices(d, k, j), k), name=name
    )


def _as_row(x: te.Tensor) -> te.Tensor:
    return te.compute(list(map(int64, [1, *x.shape])), lambda _, *at: x(*at), name="first")


def _row(x: te.Tensor, number: tirx.Expr) -> te.Tensor:
    return te.compute(x.shape[1:], lambda *at: x(number, *at), name="last")
