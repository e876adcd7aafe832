"""MetaSchedule's search space for a layer of the CPU pipeline, and what its cost model sees."""

import json
import math
from collections.abc import Mapping, Sequence

import numpy as np
import tvm
from tvm import s_tir
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

from ..kernels import CHOICE_NAMES, Layer, search_spaces
from ..records import CHOICE, LAYER_KEY, choices_of


def layer_space(layer: Layer) -> ms.SpaceGenerator:
    """A design space for each kernel that can compute the layer, which samples its choices."""

    def sampled(sch: s_tir.Schedule, space: Mapping[str, Sequence[int]]) -> s_tir.Schedule:
        root = sch.get_sblock("root")
        for name, values in space.items():
            value = sch.sample_categorical(list(values), [1 / len(values)] * len(values))
            sch.annotate(root, CHOICE + name, value)
        return sch

    # A space has at most 90 points, about as many as one population, so it needs no mutation.
    return ms.space_generator.ScheduleFn(
        lambda sch: [sampled(sch.copy(), space) for space in search_spaces(layer)],
        sch_rules=[],
        postprocs=[],
        mutator_probs={},
    )


def _features(sch: s_tir.Schedule) -> np.ndarray:
    _, (shape, output, *_), (size, stride, *_), groups, *_ = json.loads(
        sch.mod["main"].attrs[LAYER_KEY]
    )
    choices = choices_of(sch)
    layer = [math.prod(output[:-1]), shape[-1], output[-1], *size, *stride, groups]
    return np.array([[*layer, *(choices.get(name, 0) for name in CHOICE_NAMES)]], "float32")


@derived_object
class LayerFeatures(ms.feature_extractor.PyFeatureExtractor):
    """A candidate's choices beside its layer's sizes, so that one layer's trials guide the next."""

    def extract_from(
        self, context: ms.TuneContext, candidates: list[ms.MeasureCandidate]
    ) -> list[tvm.runtime.Tensor]:
        return [tvm.runtime.tensor(_features(candidate.sch)) for candidate in candidates]
