"""A kernel or a model as a C library that needs neither Python nor TVM.

| file | holds |
|---|---|
| `_export` | `export`, and the folder that it writes |
| `_interface`, `_names` | the C function's arguments, its header, and what may be a name in C |
| `_kernel`, `_model` | the body of that function, for each |
| `_translation`, `_builtins`, `_lists` | the calls that Relax's virtual machine would make, as C |
| `_writer`, `_values`, `_plan` | C statements, what they work on, and where that is in memory |
| `_objects` | the kernels and the weights as object files, which LLVM writes |
| `runtime.c` | errors, memory, threads and the check of the CPU |
"""

from ._export import export
