"""What can be said of CUDA kernels with no GPU: from their code, and from `ptxas -v`."""

import math
import re
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import tirx
from tvm.target import Target

from .._tirkit import callee_of, dtype_of, find, static, tir
from ..pipeline import run_pipeline, tir_pipeline
from ..runtime import compile_scheduled, device_modules, resource_usage

_OPERATIONS = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div)


class KernelFacts(NamedTuple):
    name: str
    blocks: int
    registers: int
    spilled_bytes: int
    operations: int  # floating-point, of all threads
    loaded_bytes: int  # from global memory or its caches
    sums_in_memory: bool  # it loads from an array that it also stores to


def _work(node: Any, count: int) -> tuple[int, int]:
    """The operations and the bytes under `node`, which runs `count` times.

    Of two branches it takes the first, and it takes every guard to hold.
    """
    if isinstance(node, tir.SeqStmt):
        parts = [_work(stmt, count) for stmt in node.seq]
        return sum(part[0] for part in parts), sum(part[1] for part in parts)
    if isinstance(node, tir.For):
        return _work(node.body, count * (static(node.extent) or 1))
    if isinstance(node, tir.AttrStmt):
        return _work(
            node.body, count * (int(node.value) if node.attr_key == "thread_extent" else 1)
        )
    if isinstance(node, tir.IfThenElse):
        return _work(node.then_case, count)
    if isinstance(node, tir.Evaluate) and callee_of(node.value).endswith("_src_size"):  # cp.async
        return 0, count * int(node.value.args[2])
    operations = [x for x in find(node, _OPERATIONS) if "float" in dtype_of(x)]
    loads = [x for x in find(node, tvm.ir.TensorLoad) if x.source.scope() == "global"]
    return count * len(operations), count * sum(tvm_ffi.dtype(dtype_of(x)).itemsize for x in loads)


def kernel_facts(mod: tvm.IRModule, target: Target) -> list[KernelFacts]:
    """For each kernel of a Relax module of static shapes."""
    lowered = run_pipeline(mod, target)
    [compiled] = device_modules(compile_scheduled(lowered, target, relax_pipeline=None).mod)
    usage = resource_usage(compiled.inspect_source("cuda"), str(target.attrs["arch"]))
    functions = tvm.IRModule(
        {n: f for n, f in lowered.functions_items() if isinstance(f, tir.PrimFunc)}
    )
    split = tir_pipeline()[0](tirx.transform.BindTarget(target.with_host("llvm"))(functions))
    facts = []
    for name, kernel in sorted((n.name_hint, f) for n, f in split.functions_items()):
        if "tirx.kernel_launch_params" not in kernel.attrs:
            continue
        found = re.search(rf"for {name}\n.*?(\d+) bytes spill stores.*?Used (\d+) reg", usage, re.S)
        assert found is not None
        launches = [x for x in find(kernel.body, tir.AttrStmt) if x.attr_key == "thread_extent"]
        blocks = math.prod(int(x.value) for x in launches if "block" in x.node.thread_tag)
        written = {
            x.buffer for x in find(kernel.body, tir.BufferStore) if x.buffer.scope() == "global"
        }
        reloads = not written.isdisjoint(x.source for x in find(kernel.body, tvm.ir.TensorLoad))
        facts.append(
            KernelFacts(name, blocks, int(found[2]), int(found[1]), *_work(kernel.body, 1), reloads)
        )
    return facts
