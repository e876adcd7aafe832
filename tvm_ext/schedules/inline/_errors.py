"""The primitive's refusal, as callers see it and as the analysis raises it."""

from tvm.s_tir import ScheduleError

from ...errors import Error


class InlineError(Error, ScheduleError):
    """A block cannot be inlined, or a later primitive would be wrong on the result.

    The message names the blocks and the condition that failed.
    """


class Illegal(Exception):
    """A condition failed. The primitive adds the consumer's name and raises `InlineError`."""
