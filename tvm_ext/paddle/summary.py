"""A program at a glance."""

from collections import Counter

from .._log import escape
from .convert import lod_name, unsupported
from .ir import Program, TensorType, Value


def _input(name: str, value: Value) -> str:
    has_lod = isinstance(value.type, TensorType) and value.type.lod_level
    return f"{name}: {value.type}" + (f", with {lod_name(name)}" if has_lod else "")


def _counts(counts: Counter[str]) -> list[str]:
    by_use = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return [f"{name}: {count}" for name, count in by_use]


def summarize(program: Program) -> str:
    """Inputs, outputs, operator counts, and the operators and attributes that lack a converter."""
    sections = {
        "inputs": [_input(name, value) for name, value in program.inputs.items()],
        "outputs": [f"{name}: {value.type}" for name, value in program.outputs],
        "operators": _counts(Counter(op.name for op in program.block.walk())),
        "cannot convert": _counts(unsupported(program)),
    }
    lines = []
    for title, items in sections.items():
        lines += [f"{title}:", *(f"  {escape(item)}" for item in items or ["none"])]
    return "\n".join(lines)
