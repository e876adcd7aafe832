"""The parts of a search that the user may replace, from MetaSchedule's objects or names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
from tvm.s_tir import meta_schedule as ms

from .._log import first_line
from .._tirkit import complete_rpc_config
from ..errors import InvalidTypeError, InvalidValueError
from ._rules import NamedRule, Rule


class Parts(NamedTuple):
    """None stands for our own."""

    rules: Sequence[ms.ScheduleRule] = ()
    space: ms.SpaceGenerator | None = None
    cost_model: ms.CostModel | None = None
    strategy: ms.SearchStrategy | None = None
    builder: ms.Builder | None = None
    runner: ms.Runner | ms.runner.RPCConfig | None = None


def as_parts(
    rules: Any, space: Any, cost_model: Any, strategy: Any, builder: Any, runner: Any
) -> Parts:
    if isinstance(rules, str) or not isinstance(rules, Sequence):
        raise InvalidTypeError(f"rules must be a list of rules, not {type(rules).__name__}")
    if rules and space is not None:
        raise InvalidValueError("rules are for our space: with space=, put them in its sch_rules")
    if _is_function(space):
        space = ms.SpaceGenerator.create(space)
    if builder == "local":
        # TVM's own build function spends longer importing intrinsics than it is allowed in all.
        builder = ms.builder.LocalBuilder(f_build=lambda mod, target, _: tvm.build(mod, target))
    if runner == "rpc" or isinstance(runner, ms.runner.RPCConfig):
        try:
            runner = complete_rpc_config(None if runner == "rpc" else runner)
        except ValueError as error:
            raise InvalidValueError(f"runner: {error}") from None
    else:
        runner = _part("runner", runner, ms.Runner)
    return Parts(
        [_rule(rule) for rule in rules],
        _part("space", space, ms.SpaceGenerator),
        _part("cost_model", cost_model, ms.CostModel),
        _part("strategy", strategy, ms.SearchStrategy),
        _part("builder", builder, ms.Builder),
        runner,
    )


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _rule(rule: Any) -> ms.ScheduleRule:
    if _is_function(rule):
        function = getattr(rule, "func", rule)  # of a partial
        return NamedRule(getattr(function, "__name__", type(function).__name__), Rule(rule))
    if not isinstance(rule, ms.ScheduleRule):
        raise InvalidTypeError(
            "rules must hold meta_schedule.ScheduleRule objects, or functions of a schedule and a "
            f"block, not {type(rule).__name__}"
        )
    return NamedRule(type(rule).__name__, rule)


def _part(name: str, value: Any, kind: Any) -> Any:
    if isinstance(value, str):
        try:
            value = kind.create(value)
        except (ImportError, TypeError, ValueError) as error:
            raise InvalidValueError(f"{name} {value!r}: {first_line(error)}") from None
        # "none" is MetaSchedule's name for searching without a cost model.
        return ms.cost_model.RandomModel() if value is None else value
    if value is not None and not isinstance(value, kind):
        raise InvalidTypeError(
            f"{name} must be a meta_schedule.{kind.__name__} or a name, not {type(value).__name__}"
        )
    return value
