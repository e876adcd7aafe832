"""How to run it: schedule rules in dlight's protocol."""

from ..records import StaleRecordWarning
from . import cpu, gpu, inline
from ._apply import rules, schedule, schedule_module
from ._stages import as_stage, has_stages, product, top_level
from ._tuned import is_schedulable, replay_record, searched_function, workload_of

__all__ = ["StaleRecordWarning", "cpu", "gpu", "inline", "rules", "schedule"]
