"""Whole networks for CUDA: emulated, on a GPU if there is one, and as ptxas sees them."""

import numpy as np
import pytest
import tvm
from tvm import relax, te

import tvm_ext
from tests.gpu import cuda_source, needs_emulator, needs_nvcc, run_emulated
from tests.relax.running import module, run
from tvm_ext.bench._bundle_programs import network_module, on_this_cpu
from tvm_ext.bench._cuda_kernels import kernel_facts
from tvm_ext.bench.portable.networks import NETWORKS, seeded
from tvm_ext.testing import available_targets

SMALL = ["small_resnet", "small_encoder"]
LARGE = [pytest.param(name, marks=pytest.mark.full) for name in ("resnet50", "minilm")]


def run_on_gpu(mod, *arrays):
    main = relax.VirtualMachine(tvm_ext.build(mod, "cuda"), tvm.cuda())["main"]
    return main(*(tvm.runtime.tensor(x, tvm.cuda()) for x in arrays)).numpy()


RUNS = [pytest.param(name, run_emulated, marks=needs_emulator) for name in SMALL]
RUNS += [(name, run_on_gpu) for name in NETWORKS if "cuda" in available_targets()]


@pytest.mark.parametrize("open_batch", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize(("name", "on_cuda"), RUNS)
def test_a_network_gives_the_cpus_answer(name, on_cuda, open_batch):
    mod, inputs = network_module(name, te.var("n", "int64") if open_batch else None)
    want = on_this_cpu(network_module(name)[0], inputs)
    got = on_cuda(mod, *(seeded(*x) for x in inputs))
    np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max())


@needs_nvcc
@pytest.mark.parametrize("name", [SMALL[1], *LARGE])
def test_no_kernel_spills_or_sums_in_global_memory(name):
    facts = kernel_facts(
        network_module(name)[0], tvm.target.Target({"kind": "cuda", "arch": "sm_90"})
    )
    assert [x.name for x in facts if x.spilled_bytes or x.sums_in_memory] == []
    assert max(x.operations / max(x.loaded_bytes, 1) for x in facts) > 2


@needs_emulator
def test_a_norm_shares_its_kernel_with_what_surrounds_it():
    def body(x, gain):
        return relax.op.nn.relu(relax.op.nn.layer_norm(x + x * gain, gain, gain, -1)) + x

    arrays = [seeded(n, shape, "float32", 1) for n, shape in enumerate([(5, 70), (70,)])]
    mod = module(body, *((x.shape, "float32") for x in arrays))
    assert cuda_source(mod).count("__global__") == 2  # a declaration and a definition
    [want] = run(tvm_ext.build(mod), *arrays)
    np.testing.assert_allclose(run_emulated(mod, *arrays), want, atol=1e-5)
