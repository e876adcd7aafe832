"""How to run it: schedule rules in dlight's protocol."""

from ..records import StaleRecordWarning
from . import cpu, gpu, inline
from ._alignment import any_alignment
from ._apply import Noting, default_schedule, rules, schedule, schedule_module
from ._notes import Note, noting
from ._stages import as_stage, inline_stages, is_kernel, product
from ._tensors import Buildable, as_program
from ._tuned import replay_record, searched_function, workloads_of
from .cpu import FINISH, decisions, lanes_for

__all__ = [
    "StaleRecordWarning",
    "cpu",
    "decisions",
    "default_schedule",
    "gpu",
    "inline",
    "rules",
    "schedule",
]
