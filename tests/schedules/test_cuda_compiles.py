"""With no driver, tvm.compile never looks at the CUDA source. So these tests give it to nvcc."""

import shutil

import pytest
import tvm
from tvm import te
from tvm.support import nvcc

import tvm_ext
from tests.schedules.programs import PROGRAMS
from tvm_ext import ops

pytestmark = pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not installed")


def operators(n, m):
    def of(compute, *types):
        inputs = [te.placeholder(*type_) for type_ in types]
        outputs = compute(*inputs)
        return te.create_prim_func(
            [*inputs, *(outputs if isinstance(outputs, tuple) else [outputs])]
        )

    lod = ((m,), "int64")
    for dtype in ("float16", "bfloat16", "float32", "float64", "int32"):
        yield of(ops.cbrt, ((n, m), dtype))
        yield of(ops.cbrt, ((), dtype))
        yield of(lambda dtype=dtype: ops.fill_constant((), dtype, 3))
        yield of(lambda x, dtype=dtype: ops.fill_constant(x.shape, dtype, 3), ((n,), dtype))
    for dtype in ("float32", "float64"):
        yield of(ops.box_clip, ((n, 5, 4), dtype), ((n, 3), dtype))
        yield of(ops.box_clip, ((n, 4), dtype), ((m, 3), dtype), lod)
        yield of(lambda *a: ops.bipartite_match(*a, "per_prediction"), ((n, 99), dtype), lod)
    for name in ("softmax", "transpose", "extern"):
        yield of(PROGRAMS[name][0], ((n, m), "float32"))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("symbolic", [False, True])
def test_nvcc_accepts_every_operator(arch, symbolic):
    extents = (te.var("n", "int64"), te.var("m", "int64")) if symbolic else (1001, 7)
    functions = {
        f"f{i}": tvm.s_tir.renew_defs(func).with_attr("global_symbol", f"f{i}")
        for i, func in enumerate(operators(*extents))
    }
    target = tvm.target.Target({"kind": "cuda", "arch": arch})
    source = tvm_ext.build(tvm.IRModule(functions), target).mod.imports[0].inspect_source("cuda")
    assert all(f"{name}_kernel" in source for name in functions)
    with target:
        assert bytes(nvcc.compile_cuda(source, "cubin", compiler="nvcc")).startswith(b"\x7fELF")
