"""The `tvm_ext` logger.

INFO says which rule or kernel took each function, and why a fast path was passed over. DEBUG adds
each phase's time and the smaller decisions.
"""

import logging

LOG = logging.getLogger("tvm_ext")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
