"""The `tvm_ext` logger, and text that is fit for a message.

INFO says which rule or kernel took each function, and why a fast path was passed over. DEBUG adds
each phase's time and the smaller decisions.
"""

import logging
from collections.abc import Sequence

LOG = logging.getLogger("tvm_ext")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def escape(text: object) -> str:
    """`text` on one line, and with nothing that a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def as_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
