"""Compiling and calling."""

from ..schedules import Buildable, as_program
from ._arguments import describe, is_lod, lod_array, replace_arrays
from ._arrays import DTYPE_NAMES, is_array, taking_numpy, to_numpy
from ._build import Built, build, build_model
from ._compile import compile_scheduled
from ._cuda import (
    cuda_source,
    device_modules,
    first_gpu,
    local_arch,
    missing_cuda,
    missing_gpu,
    nvcc,
    resource_usage,
)
from ._device_arrays import DeviceArray, DeviceResult, accept, on_device
from ._devices import Event, gpu_for
from ._jit import bound_call, jit
from ._library import (
    LibraryError,
    as_object_file,
    can_link,
    in_memory,
    link,
    load_library,
    write_object,
)
from ._memory import trim_heap
from ._results import to_torch
from ._shapes import Pattern
from ._timing import time_round
from ._trace import ArrayType, Trace, signature_of, trace
