"""MetaSchedule's search space for a layer of the CPU pipeline, and what its cost model sees."""

import json
import math

import numpy as np
import tvm
from tvm import s_tir
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

from ..schedules._workloads import CHOICE, choices_of
from ..schedules.cpu.layers._windowed import KEY, Offers, Windowed

_CHOICES = ("winograd", "pass_kib", "prefetches", "batch_patches", "run_length")


def layer_space(layer: Windowed) -> ms.SpaceGenerator:
    """A design space for each kernel that can compute the layer, which samples its choices."""

    def sampled(sch: s_tir.Schedule, offers: Offers) -> s_tir.Schedule:
        root = sch.get_sblock("root")
        for name, values in offers.items():
            value = sch.sample_categorical(list(values), [1 / len(values)] * len(values))
            sch.annotate(root, CHOICE + name, value)
        return sch

    # A space has at most 90 points, about as many as one population, so it needs no mutation.
    return ms.space_generator.ScheduleFn(
        lambda sch: [sampled(sch.copy(), offers) for offers in layer.offers()],
        sch_rules=[],
        postprocs=[],
        mutator_probs={},
    )


def _features(sch: s_tir.Schedule) -> np.ndarray:
    _, (shape, output, *_), (size, stride, *_), groups, *_ = json.loads(sch.mod["main"].attrs[KEY])
    choices = choices_of(sch)
    layer = [math.prod(output[:-1]), shape[-1], output[-1], *size, *stride, groups]
    tile = divmod(choices.get("tile_code", 0), 10)
    return np.array([[*layer, *tile, *(choices.get(name, 0) for name in _CHOICES)]], "float32")


@derived_object
class LayerFeatures(ms.feature_extractor.PyFeatureExtractor):
    """A candidate's choices beside its layer's sizes, so that one layer's trials guide the next."""

    def extract_from(
        self, context: ms.TuneContext, candidates: list[ms.MeasureCandidate]
    ) -> list[tvm.runtime.Tensor]:
        return [tvm.runtime.tensor(_features(candidate.sch)) for candidate in candidates]
