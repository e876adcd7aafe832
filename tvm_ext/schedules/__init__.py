"""How to run it: schedule rules in dlight's protocol."""

from . import cpu, gpu, inline
from ._apply import rules, schedule

__all__ = ["cpu", "gpu", "inline", "rules", "schedule"]
