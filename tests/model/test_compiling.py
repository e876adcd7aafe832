"""How a model's kernels are compiled, and timed."""

import gc
import weakref

import numpy as np
import pytest
import tvm
from tvm import relax

from tests.frontends.graphs import assert_as_onnx, normal, parse
from tests.frontends.modules import module
from tests.paddle.refusals import refused
from tvm_ext import compile_model
from tvm_ext.model import _model

STATIC = relax.TensorType([4, 3], "float32")


def source_of(model):
    found = model._code.executable.mod._collect_from_import_tree(lambda x: x.kind == "llvm")
    return "".join(library.inspect_source() for library in found)


def test_equal_layers_are_one_kernel_and_one_row_of_a_profile():
    text = """(float[5, 23] x) => (float[5, 23] y) {
        a = MatMul(x, u)  b = LeakyRelu<alpha = 0.25>(a)
        c = MatMul(b, v)  d = LeakyRelu<alpha = 0.25>(c)
        e = MatMul(d, u)  f = LeakyRelu<alpha = 0.5>(e)  y = Softmax(f) }"""
    proto, x = parse(text, u=normal(23, 23) / 5, v=normal(23, 23) / 5), normal(5, 23)
    assert_as_onnx(model := compile_model(proto), proto, x)
    profile = model.profile(x=x)
    work = 2 * 5 * 23 * 23
    assert sorted((row.calls, row.operations) for row in profile) == [
        (1, 0),
        (1, work),
        (2, 2 * work),
    ]
    assert [row.seconds for row in profile] == sorted(
        (row.seconds for row in profile), reverse=True
    )
    assert len(str(profile).splitlines()) == 5 and "softmax [5, 23] -> [5, 23]" in str(profile)
    with refused(ValueError, "has shape"):
        model.profile(x[:2])


def test_a_profile_leaves_nothing_behind(monkeypatch):
    made, kind = [], _model.Profiler
    monkeypatch.setattr(_model, "Profiler", lambda *x: made.append(kind(*x)) or made[0])
    compile_model(module(relax.op.exp)).profile(normal(2, 3))
    left = weakref.ref(made.pop())
    gc.collect()
    assert left() is None


def test_static_kernels_check_values_but_not_their_arguments():
    model = compile_model(
        module(relax.op.take, x=relax.TensorType([4], "float32"), i=relax.TensorType([1], "int64"))
    )
    assert "Mismatched " not in source_of(model)
    assert model(np.float32([1, 2, 3, 4]), np.int64([-1])) == 4
    with refused(ValueError, "out of range"):
        model(normal(4), np.int64([4]))
    assert "Mismatched " in source_of(compile_model(module(relax.op.exp)))


def test_a_tensor_from_outside_is_still_checked():
    tvm.register_global_func("tests.short", lambda _: tvm.runtime.tensor(normal(1)), override=True)

    def function(x):
        return relax.op.exp(relax.op.call_pure_packed("tests.short", x, ty_args=STATIC))

    with refused(ValueError, "cannot run"):
        compile_model(module(function, x=STATIC))(normal(4, 3))


def test_a_failure_in_a_compiling_thread_reaches_the_caller(monkeypatch):
    def fail(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(_model, "in_memory", fail)
    with pytest.raises(KeyboardInterrupt):
        compile_model(module(relax.op.exp))
