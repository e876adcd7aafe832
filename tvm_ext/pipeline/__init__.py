"""Every graph pass and TIR pass, in a folder for each job. `_passes.py` lists them in order."""

from ._passes import (
    fused_kernels,
    get_pipeline,
    has_relax,
    named_pipeline,
    run_pipeline,
    tir_pipeline,
)
from .codegen import Finish, generate_code, with_kernels_compiled
from .layout import checked_choices
from .legalize import legalize_ops
from .memory import SeparateWeights, weight_block

__all__ = ["get_pipeline"]
