"""Making a Relax module of a function, and running one."""

import tvm
from tvm import relax


def module(body, *types):
    params = [relax.Var(f"x{i}", relax.TensorType(*type_)) for i, type_ in enumerate(types)]
    bb = relax.BlockBuilder()
    with bb.function("main", params):
        with bb.dataflow():
            out = bb.emit_output(body(*params))
        bb.emit_func_output(out)
    return bb.get()


def run(executable, *arrays, name="main"):
    out = relax.VirtualMachine(executable, tvm.cpu())[name](*map(tvm.runtime.tensor, arrays))
    return [out.numpy()] if isinstance(out, tvm.runtime.Tensor) else [x.numpy() for x in out]
