"""Rewrite the table of operators in docs/paddle.md from the registered converters."""

import re
from pathlib import Path

from tvm_ext.paddle.convert.registry import CONVERTERS

PAGE = Path(__file__).parents[1] / "docs" / "paddle.md"
TABLE = re.compile(r"^\| operator \| operands .*\n(\|.*\n)*", re.MULTILINE)


def table() -> str:
    """A row for each converter: its operator, its operands and the attributes that it honours."""
    rows = ["| operator | operands | attributes |", "|---|---|---|"]
    for name, converter in sorted(CONVERTERS.items()):
        attributes = sorted(converter.attributes)
        operands = [p for p in converter.signature.parameters if p not in attributes][1:]
        rows.append(f"| `{name}` | {', '.join(operands)} | {', '.join(attributes)} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text(encoding="utf-8")), encoding="utf-8")
