"""Stages on a GPU: a thread for each output."""

from tvm import tirx
from tvm.target import Target

from .._loops import nest, positions
from .._stages import Stage, product, sequence
from ._launch import launch


def schedule_stage(stage: Stage, target: Target) -> tirx.Stmt:
    def output(i: tirx.Expr) -> tirx.Stmt:
        at = positions(i, stage.spatial)
        if stage.block.init is None:
            return stage.at(at)
        start, step = stage.split_reduction()
        steps = nest(stage.reduction, at, lambda here: stage.at(here, step))
        return sequence([stage.at(at, start), steps])

    return launch(product(stage.spatial), target, output)
