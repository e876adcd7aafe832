"""Running the CUDA source of GPU-scheduled functions on the CPU.

- `_host.py` compiles TVM's host code, for CPU memory, and diverts its launches.
- `_source.py` makes the few changes that turn the kernels' source into C++ for `device.h`.
- `_program.py` compiles that with the host's compiler, which reports each access to memory.
- `runtime.cpp` runs each thread as a coroutine, and checks those accesses.
"""

from ._host import EMULATED, EMULATED_TARGET, Emulator, shared_bytes
from ._program import missing_compiler
