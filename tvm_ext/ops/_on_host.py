"""Calling a packed function of TVM's that knows only CPU memory, with a device's tensors."""

from typing import Any

import tvm
import tvm_ffi

ON_HOST = "tvm_ext.on_host"
_CPU_ONLY = ("tvm.contrib.sort.", "tvm.contrib.random.", "relax.run.nonzero", "relax.run.unique")


def needs_host_memory(name: str) -> bool:
    return name.startswith(_CPU_ONLY)


def on_host(name: str, *arguments: Any) -> Any:
    """Call the function `name` on copies in CPU memory, and put what it makes on their device.

    One that returns nothing is taken to write its arguments.
    """
    copy = tvm.get_global_func("runtime.TVMTensorCopyFromTo")
    tensors = {n: x for n, x in enumerate(arguments) if isinstance(x, tvm_ffi.Tensor)}
    copies = {n: tvm.runtime.empty(x.shape, x.dtype) for n, x in tensors.items()}
    device: Any = next(iter(tensors.values())).device
    for number, tensor in tensors.items():
        copy(tensor, copies[number])
    device.sync()
    made = tvm.get_global_func(name)(*(copies.get(n, x) for n, x in enumerate(arguments)))
    if made is None:
        for number, tensor in tensors.items():
            copy(copies[number], tensor)
        device.sync()
        return None
    if isinstance(made, tvm_ffi.Tensor):
        return tvm.runtime.Tensor.copyto(made, device)
    return [tvm.runtime.Tensor.copyto(x, device) for x in made]
