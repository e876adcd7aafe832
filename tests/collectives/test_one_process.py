from unittest import mock

import numpy as np
import pytest
from tvm import te

import tvm_ext
from tests.helpers import run_python
from tests.paddle.writers import Legacy, pir_op, save_pir
from tvm_ext import collectives, ops
from tvm_ext.collectives import _transport


def test_a_single_process_needs_no_mpi():
    code = """
        import sys
        sys.modules["mpi4py"] = None
        import numpy as np, tvm
        hook = sys.excepthook
        from tvm_ext import collectives, jit, ops
        print(jit(ops.c_allreduce_prod)(np.array([2, -3]), 5), jit(ops.c_allgather)(np.array(4), 1))
        print(collectives.rank(), collectives.group_size(), sys.excepthook is hook)
    """
    assert run_python(code).splitlines() == ["[ 2 -3] [4]", "0 1 True"]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_sums_are_not_left_to_mpi(dtype, monkeypatch):
    """MPICH's wrap around, so the tests under its launcher would not show Open MPI's fault."""
    monkeypatch.setattr(_transport, "_mpi", mock.Mock)
    operation = _transport._builtin.__wrapped__
    assert operation("sum", dtype)[1] is None
    assert operation("max", dtype)[1] is not None


def test_the_launcher_of_another_library_is_noticed():
    code = """
        import pytest, tvm_ext
        with pytest.raises(tvm_ext.Error) as caught:
            tvm_ext.collectives.rank()
        print(caught.value)
    """
    local = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    assert "started 3 ranks" in run_python(code, SLURM_STEP_NUM_TASKS="3", **local)


X = te.placeholder((3,))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: ops.c_allreduce_sum(te.placeholder((3,), "bool")), TypeError, "x must be"),
        (lambda: ops.c_allreduce_max(np.ones(3)), TypeError, "x must be a te.Tensor"),
        (lambda: ops.c_allreduce_min(X, -1), ValueError, "ring_id"),
        (lambda: ops.c_allgather(X, 0), ValueError, "nranks"),
        (lambda: ops.c_allgather(X, 2.0), TypeError, "nranks"),
        (lambda: tvm_ext.jit(ops.c_allgather)(np.ones(0), 2), ValueError, "nranks is 2.*has 1"),
        (lambda: collectives.register_group(1, "world"), TypeError, "comm must be"),
        (lambda: collectives.register_group("1", None), TypeError, "ring_id"),
        (lambda: collectives.set_agreement_check("no"), TypeError, "enabled"),
    ],
)
def test_refusals(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, tvm_ext.Error)


def test_a_collective_is_not_tuned(tmp_path):
    what = [X, ops.cbrt(ops.c_allreduce_sum(X))]
    [kernel] = tvm_ext.tune(what, trials=1, database=tmp_path).kernels
    assert "outside function" in kernel.note


def pir_program(folder, operator, **attributes):
    data = pir_op("1.data", [], {1: [-1, 3]}, name="x")
    fetch = pir_op("1.fetch", [2], {3: [-1, 3]}, name="y", col=0)
    return save_pir(folder, [data, pir_op(operator, [1], {2: [-1, 3]}, **attributes), fetch])


@pytest.mark.parametrize(("code", "kind"), [(0, "sum"), (1, "max"), (2, "min"), (3, "prod")])
def test_paddles_reductions_in_both_formats(tmp_path, code, kind):
    legacy = Legacy()
    legacy.feed("x", [-1, 3])
    legacy.variable("y", [-1, 3])
    legacy.op(f"c_allreduce_{kind}", {"X": "x"}, {"Out": "y"}, ring_id=2, use_calc_stream=True)
    legacy.fetch("y")
    pir = pir_program(tmp_path, "1.all_reduce", ring_id=2, reduce_type=code)
    for path in (legacy.save(tmp_path), pir):
        assert f"c_allreduce_{kind}(x, ring_id=2)" in tvm_ext.from_paddle(path).script()


def test_a_saved_paddle_model_gathers(tmp_path):
    path = pir_program(tmp_path, "1.all_gather", ring_id=0, nranks=1)
    tvm_ext.compile_model(path).save(tmp_path / "model")
    x = np.arange(6, dtype="float32").reshape(2, 3)
    np.testing.assert_array_equal(tvm_ext.load_model(tmp_path / "model")(x), x)


def test_paddles_average_is_refused(tmp_path):
    with pytest.raises(NotImplementedError, match="reduce_type"):
        tvm_ext.from_paddle(pir_program(tmp_path, "1.all_reduce", ring_id=0, reduce_type=4))


@pytest.mark.parametrize("name", ["WORLD_SIZE", "PADDLE_TRAINERS_NUM"])
def test_a_collective_under_another_launcher_is_refused(name):
    code = """
        import numpy as np, tvm_ext
        try:
            tvm_ext.jit(tvm_ext.ops.c_allreduce_sum)(np.ones(2))
        except tvm_ext.Error as error:
            print(error)
    """
    assert "mpiexec -n 4" in run_python(code, **{name: "4"})
