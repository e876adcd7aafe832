"""How each kind of kernel is searched: where the search starts, and in which spaces."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import tvm
from tvm import s_tir
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace
from tvm.target import Target

from .._tirkit import is_cpu
from ..kernels import Layer
from ..pipeline import checked_choices
from ..schedules import FINISH, default_schedule, schedule, searched_function
from . import _choices
from ._kernels import Kernel
from ._layer_trial import LayerCandidate
from ._parts import Parts
from ._rules import inline_marked, rule_spaces
from ._search import Space, cost_model
from ._trial import Candidate, Function

_BATCH = 16
_VARIATION_BATCH = 4  # they cost little to propose, so the search can follow each gain


class Method(NamedTuple):
    default: Candidate
    first: Trace | None  # the default's trace, if it has one
    candidate: Callable[[s_tir.Schedule], Candidate]
    spaces: list[Space]  # which take turns


@dataclass
class Methods:
    """What the kernels of one run share."""

    target: Target
    parts: Parts
    weight_bytes: int  # of all the program's layers
    _loops_model: ms.CostModel = field(init=False)
    _layers_model: ms.CostModel = field(init=False)

    def __post_init__(self) -> None:
        self._loops_model = self.parts.cost_model or cost_model(_BATCH)
        features = _choices.Features(_choices.layer_features)
        self._layers_model = cost_model(_BATCH, extractor=features)

    def of(self, kernel: Kernel, workload: tvm.IRModule) -> Method:
        return self._for_layer(kernel.layer) if kernel.layer else self._for_loops(kernel, workload)

    def _for_layer(self, layer: Layer) -> Method:
        default = LayerCandidate(layer, {}, self.weight_bytes)
        space = Space(
            "layer",
            lambda: [_choices.layer_space(layer)],
            self._layers_model,
            _BATCH,
            complete=lambda sch: sch.trace,
            recall=lambda trace: trace,
        )
        return Method(
            default,
            None,
            lambda sch: default._replace(choices=checked_choices(sch, layer)),
            [space],
        )

    def _for_loops(self, kernel: Kernel, workload: tvm.IRModule) -> Method:
        target, parts = self.target, self.parts
        shapes = tuple(tuple(map(int, p.shape)) for p in kernel.sized(workload)["main"].params)
        spaces = []
        # TVM's own rules tile no symbolic loop.
        if not kernel.sizes or parts.rules or parts.space:
            spaces.append(self._rules_space())
        if is_cpu(target) and not parts.space:
            spaces.append(self._variations(workload))
        trace = default_schedule(workload, target).trace
        return Method(
            Function.of(schedule(kernel.func, target), shapes),
            trace if trace.insts else None,
            lambda sch: Function.of(searched_function(sch, target), shapes),
            spaces,
        )

    def _rules_space(self) -> Space:
        parts = self.parts
        return Space(
            "space" if parts.space else "rules",
            lambda: [parts.space] if parts.space else rule_spaces(self.target, parts.rules),
            self._loops_model,
            _BATCH,
            complete=lambda sch: own.trace if inline_marked(own := sch.copy()) else None,
            recall=lambda trace: None if _is_by_default_rules(trace) else trace,
        )

    def _variations(self, workload: tvm.IRModule) -> Space:
        features = _choices.Features(_choices.variation_features)
        return Space(
            "variations",
            lambda: [_choices.variation_space(workload, self.target)],
            cost_model(_VARIATION_BATCH, extractor=features),
            _VARIATION_BATCH,
            complete=lambda sch: _choices.varied(workload, self.target, sch.trace),
            recall=lambda trace: trace.simplified(True) if _choices.sets_choices(trace) else None,
        )


def _is_by_default_rules(trace: Trace) -> bool:
    return any(inst.kind.name == "Annotate" and inst.attrs[0] == FINISH for inst in trace.insts)
