"""How to run it: schedule rules in dlight's protocol."""

from . import cpu, gpu, inline
from ._apply import rules, schedule
from ._tuned import StaleRecordWarning

__all__ = ["StaleRecordWarning", "cpu", "gpu", "inline", "rules", "schedule"]
