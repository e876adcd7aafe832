"""From a layer to the choices that a search has made for its kernel."""

from tvm import s_tir
from tvm.target import Target

from ...kernels import Choices, Layer, layer_key, resolve_choices
from ...records import Winners, choices_of, layer_workload
from ...schedules import replay_record


def checked_choices(sch: s_tir.Schedule, layer: Layer) -> Choices:
    """What a trace has set. They size registers and buffers, so only searchable ones are taken."""
    choices = choices_of(sch)
    resolve_choices(layer, choices)
    return choices


def tuned_choices(winners: Winners | None, target: Target, layer: Layer) -> Choices:
    """The layer's winning choices, which are none if it has no winner for `target`."""
    if not winners or (key := layer_key(layer)) is None:
        return {}
    found = winners.apply(
        [layer_workload(key)],
        target,
        lambda *record: checked_choices(replay_record(*record), layer),
    )
    return found or {}
