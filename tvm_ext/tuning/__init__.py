"""Searching for schedules with TVM's MetaSchedule. It needs the extra `tvm-ext[tune]`."""

from ._kernels import Kernel, kernel, kernels_of
from ._report import KernelResult, Report
from ._rules import space_generator
from ._tune import local_target, tune, tune_kernels

__all__ = ["KernelResult", "Report", "space_generator", "tune"]
