"""Our table of ONNX's operators, one family a file. They translate, and `lowering` lowers.

An operator that is not here is converted by its function body, if ONNX gives it one. One that has a
body is here only if an older opset lacks it, or if the body loses digits or hides a kernel.
"""

# Importing a family enters its converters.
from . import (
    activations,
    arithmetic,
    control_flow,
    creation,
    detection,
    indexing,
    layers,
    microsoft,
    quantized,
    recurrent,
    reductions,
    resize,
    sequences,
    shapes,
    signals,
    windows,
)
