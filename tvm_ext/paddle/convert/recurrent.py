"""Recurrent networks."""

from ... import lowering, ops
from ...lowering import Cell, Term, check_choice
from .dialect import formula


@formula("rnn")
def rnn(
    x: Term,
    pre_state: list[Term],
    weight_list: list[Term],
    sequence_length: Term | None,
    dropout_state: Term | None = None,
    *,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    mode: str = "RNN_TANH",
    seed: int = 0,
    is_test: bool = False,
) -> tuple[Term, None, list[Term]]:
    """`x` is `[steps, batch, input_size]`, and each state `[layers * directions, batch, hidden]`.

    `weight_list` has each cell's two matrices, and then each cell's two biases.
    """
    check_choice("mode", mode, *ops.GATES)
    ctx, directions = x.ctx, 1 + is_bidirec
    cells = num_layers * directions
    ctx.require(is_test or not dropout_prob, "is_test is false; call model.eval() before exporting")
    ctx.require(len(weight_list) == 4 * cells > 0, f"weight_list must have {4 * cells} tensors")
    ctx.require(len(pre_state) == 1 + (mode == "LSTM"), f"pre_state does not suit {mode}")
    x.require_rank("x", 3)
    x = x.require([*x.shape[:2], input_size], "x")
    states = [state.require([cells, x.shape[1], hidden_size], "pre_state") for state in pre_state]
    matrices, biases = weight_list[: 2 * cells], weight_list[2 * cells :]
    each = [Cell(*matrices[i : i + 2], *biases[i : i + 2]) for i in range(0, 2 * cells, 2)]
    layers = [each[first : first + directions] for first in range(0, cells, directions)]
    y, last = lowering.recurrent_layers(x, layers, states, mode, sequence_length)
    return y, None, last
