"""Losses, which a program for evaluation may hold."""

from ... import relax as ours
from ...lowering import Term, along_axis, check_choice, checked, exp, log, log_softmax, where
from .dialect import formula, movement


def _picked(scores: Term, label: Term, axis: int, ignored: int) -> tuple[Term, Term, Term]:
    """Whether each label counts, its class, and its score. `axis` stays, with an extent of 1."""
    shape = [1 if a == axis else n for a, n in enumerate(scores.shape)]
    label = (label if label.rank == scores.rank else label.unsqueeze(axis)).require(shape, "label")
    counts = ~label.astype("int64").equals(ignored)
    classes = checked(where(counts, label, 0), scores.shape[axis], False)
    return counts, classes, along_axis(scores, classes, axis)


@formula("cross_entropy_with_softmax")
def cross_entropy_with_softmax(
    logits: Term,
    label: Term,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Term, Term]:
    logs = log_softmax(logits, axis) if use_softmax else log(logits)
    odds = exp(logs) if use_softmax else logits
    if soft_label:
        return odds, -(logs * label.astype(logs.dtype)).sum([axis], True)
    counts, _, picked = _picked(logs, label, logits.axis(axis), ignore_index)
    return odds, where(counts, -picked, 0)


def _reduced(loss: Term, reduction: str) -> Term:
    check_choice("reduction", reduction, "none", "sum", "mean", "batchmean")
    if reduction == "batchmean":
        return loss.sum() / loss.shape[0] if loss.rank else loss
    return loss if reduction == "none" else loss.reduce(reduction)


@formula("nll_loss")
def nll_loss(
    x: Term, label: Term, weight: Term | None, *, ignore_index: int = -100, reduction: str = "mean"
) -> tuple[Term, Term]:
    check_choice("reduction", reduction, "none", "sum", "mean")
    counts, classes, picked = _picked(x, label, 1, ignore_index)
    each = x.like(1) if weight is None else weight.require([x.shape[1]], "weight").take(classes, 0)
    loss, total = where(counts, -picked * each, 0), where(counts, each, 0).sum()
    if reduction == "none":
        return loss.pick(1, 0), total
    if reduction == "sum":
        return loss.sum(), total
    return loss.sum() / where(total.equals(0), 1, total), total


@formula("kldiv_loss")
def kldiv_loss(x: Term, label: Term, *, reduction: str = "mean", log_target: bool = False) -> Term:
    if log_target:
        return _reduced(exp(label) * (label - x), reduction)
    return _reduced(where(label <= 0, 0, label * (log(label) - x)), reduction)


@formula("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(
    x: Term,
    label: Term,
    pos_weight: Term | None = None,
    *,
    normalize: bool,
    ignore_index: int = -100,
) -> Term:
    softplus = (-x).at_least(0) + log(1 + exp(-abs(x)))
    loss = (1 - label) * x + (softplus if pos_weight is None else softplus * pos_weight)
    counts = ~label.equals(ignore_index)
    loss = where(counts, loss, 0)
    return loss / counts.astype(x.dtype).sum().at_least(1e-5) if normalize else loss


@formula("bce_loss")
def bce_loss(x: Term, label: Term) -> Term:
    return (label - 1) * log(1 - x).at_least(-100) - label * log(x).at_least(-100)


@formula("log_loss")
def log_loss(x: Term, label: Term, *, epsilon: float) -> Term:
    return -label * log(x + epsilon) - (1 - label) * log(1 - x + epsilon)


@formula("huber_loss")
def huber_loss(x: Term, label: Term, *, delta: float) -> tuple[Term, Term]:
    error = label - x
    return where(abs(error) <= delta, error * error * 0.5, (abs(error) - delta / 2) * delta), error


@movement("bpr_loss")
def bpr_loss(x: Term, label: Term) -> Term:
    return x.apply(ours.bpr_loss, label)
