from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tvm import te

import tvm_ext
from tests.gpu import function_of, needs_emulator, stand_in_gpu
from tests.runtime.memory import spare_workspace
from tvm_ext import ops


@pytest.mark.parametrize("target", ["llvm", pytest.param("cuda", marks=needs_emulator)])
def test_a_failed_check_gives_its_workspaces_back(target, monkeypatch):
    stand_in_gpu(monkeypatch)
    loss = tvm_ext.jit(ops.bpr_loss, target)
    x, label = np.zeros((700, 3), "float32"), np.zeros((700, 1), "int64")

    def spares():
        found = set()
        for _ in range(20):
            np.testing.assert_allclose(loss(x, label), np.log(2), rtol=1e-6)
            found.add(spare_workspace())
            with pytest.raises(tvm_ext.errors.InvalidValueError, match="label is out of range"):
                loss(x, label - 1)
        return found

    with ThreadPoolExecutor(1) as pool:  # a new thread has an empty pool
        assert len(pool.submit(spares).result()) <= 2


def test_scalars_stay_off_the_heap_and_tensors_off_the_stack():
    def takes_workspace(images):
        types = ((500, 4), "float32"), ((images, 3), "float32"), ((images + 1,), "int64")
        code = tvm_ext.build(function_of(ops.box_clip, *types)).mod.inspect_source("ll")
        return "load ptr, ptr @__TVMBackendAllocWorkspace" in code

    assert not takes_workspace(2)
    assert takes_workspace(te.var("n", "int64"))
