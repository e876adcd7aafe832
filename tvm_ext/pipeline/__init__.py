"""Every graph pass and TIR pass, in a folder for each job. `_passes.py` lists them in order."""

from ._passes import (
    fused_kernels,
    get_pipeline,
    has_relax,
    named_pipeline,
    run_pipeline,
    tir_pipeline,
)
from .codegen import Compiler, Finish, generate_code
from .layout import DEPTH
from .legalize import legalize_ops
from .memory import SeparateWeights, weight_block
from .precision import FLOAT32, PRECISIONS, checked_precision, with_precision
from .simplify import kernel_results
