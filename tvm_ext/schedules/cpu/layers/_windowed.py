"""A convolution, a product or a pool: which kernel computes it, and what a search may change."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....ops._arguments import static
from ....ops._serial import Index, int64
from . import _convolution, _sliding, _winograd
from ._convolution import Layer, Window
from ._epilogue import Epilogue
from ._packing import Weight
from ._vectors import Machine

# The attribute that holds `Windowed.key`, on the layer's kernel and on its workload.
KEY = "tvm_ext.layer"

# Tuning records hold these names and values, so an offer may be added but never withdrawn.
Choices = Mapping[str, int]
Offers = Mapping[str, Sequence[int]]


class Windowed(NamedTuple):
    """All of a layer but the values of its weights. Shapes have their channels last."""

    machine: Machine
    kind: str  # "convolution", or one of `sliding`'s
    shape: Sequence[Index]
    output: Sequence[Index]
    window: Window
    epilogue: Epilogue
    weight: tuple[int, ...] = ()  # its shape, `[O, I / groups, H, W]`
    groups: int = 1
    channels_first: bool = False
    is_late: bool = False  # its weights are known only at run time

    @property
    def key(self) -> str | None:
        """What a tuning database knows the layer by, or None if it cannot be searched."""
        tensors = (self.shape, self.output, *self.epilogue.operands)
        shapes = [[static(int64(dim)) for dim in shape] for shape in tensors]
        if self.is_late or any(None in shape for shape in shapes):
            return None
        steps = [step.function for step in self.epilogue.steps]
        return json.dumps([self.kind, shapes, self.window, self.groups, self.channels_first, steps])

    def offers(self) -> list[Offers]:
        """For each kernel that can compute the layer, the values worth a trial of each choice."""
        if self.kind != "convolution":
            return [_sliding.offers(self.output)]
        found: list[Offers] = [
            _convolution.offers(self.machine, self.output, self.weight, self.groups)
        ]
        if _winograd.applies(self.weight, self.window, self.groups):
            found.append({"winograd": [1], **_winograd.offers(self.machine, self.output)})
        return found

    def allows(self, choices: Choices) -> bool:
        return any(
            choices.keys() == offers.keys() and all(choices[n] in offers[n] for n in offers)
            for offers in self.offers()
        )

    def layer(self, weight: Weight | None, bias: np.ndarray | None, choices: Choices) -> Layer:
        """The kernel and its packed weights. With no `choices`, the default one."""
        common: tuple[Machine, Sequence[Index], Sequence[Index], Window, Epilogue]
        common = self.machine, self.shape, self.output, self.window, self.epilogue
        options: dict[str, Any] = dict(choices)
        if self.kind != "convolution":
            layer = _sliding.sliding(self.kind, *common, weight, bias, **options)
        else:
            assert weight is not None and bias is not None
            by_default = not options and _winograd.pays(
                self.weight, self.window, self.groups, self.output
            )
            if isinstance(weight, np.ndarray) and options.pop("winograd", by_default):
                layer = _winograd.winograd(*common, weight, bias, **options)
            else:
                layer = _convolution.convolution(
                    *common, weight, bias, self.groups, self.channels_first, **options
                )
        key = self.key
        return layer if key is None else layer._replace(func=layer.func.with_attr(KEY, key))
