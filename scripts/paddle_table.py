"""Rewrite the table of operators in docs/paddle-operators.md from the registered converters."""

import re
from collections import defaultdict
from pathlib import Path

from tvm_ext.paddle.convert.registry import CONVERTERS

PAGE = Path(__file__).parents[1] / "docs" / "paddle-operators.md"
TABLE = re.compile(r"^\| operators \| operands .*\n(\|.*\n)*", re.MULTILINE)
OURS = {"centre_single", "old_bounds"}  # which only our translation of a .pdmodel sets


def table() -> str:
    """A row for each signature: its operators, their operands and the attributes that they take."""
    groups = defaultdict(list)
    for name, converter in sorted(CONVERTERS.items()):
        parameters = list(converter.signature.parameters.values())[1:]
        operands = [p.name for p in parameters if p.kind < p.KEYWORD_ONLY]
        attributes = sorted(converter.attributes.keys() - OURS)
        groups[", ".join(operands), ", ".join(attributes)].append(name.removeprefix("pd_op."))
    rows = ["| operators | operands | attributes |", "|---|---|---|"]
    for (operands, attributes), names in groups.items():
        rows.append(f"| {', '.join(f'`{name}`' for name in names)} | {operands} | {attributes} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text(encoding="utf-8")), encoding="utf-8")
