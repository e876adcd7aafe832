"""From a lowered module to machine code, and the repairs that TVM's code generators need."""

from ._argument_checks import drop_settled_checks, settle_arguments
from ._device_code import repair_kernels
from ._generate import generate_code
from ._host_code import collectives_raise_apart, free_before_raising, small_buffers_on_stack
from ._parallel import Compiler, Finish
from ._vm_repairs import ensure_code, finish_host_functions, keep_tuple_fields
