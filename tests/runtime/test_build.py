import numpy as np
import pytest
import tvm
from tvm import relax, te, tirx, topi

import tvm_ext
from tests.runtime.memory import at_offset
from tvm_ext._tirkit._nodes import find
from tvm_ext.testing import SPECS


def detection_module():
    rows = tirx.Var("rows", "int64")
    boxes = relax.Var("boxes", relax.TensorType((rows, 4), "float32"))
    im_info = relax.Var("im_info", relax.TensorType((2, 3), "float32"))
    lod = relax.Var("lod", relax.TensorType((3,), "int64"))
    bb = relax.BlockBuilder()
    with bb.function("main", [boxes, im_info, lod]):
        with bb.dataflow():
            one = bb.emit_te(topi.fill_constant, (), "float32", 1)
            moved = bb.emit(relax.op.add(bb.emit_te(topi.cbrt, boxes), one))
            clipped = bb.emit_te(topi.vision.box_clip, moved, im_info, lod)
            matched = bb.emit_te(topi.vision.bipartite_match, clipped, lod)
            out = bb.emit_output(relax.Tuple([clipped, matched[0]]))
        bb.emit_func_output(out)
    return bb.get()


COMPILERS = {
    "build": tvm_ext.build,
    "plain": lambda mod: tvm.compile(mod, "llvm"),
    "as_pipeline": lambda mod: tvm.compile(
        mod, "llvm", relax_pipeline=tvm_ext.get_pipeline("llvm")
    ),
    "beforehand": lambda mod: tvm.compile(tvm_ext.get_pipeline("llvm")(mod), "llvm"),
}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_operators_through_emit_te(compiler):
    mod = detection_module()
    before = mod.script()
    vm = relax.VirtualMachine(COMPILERS[compiler](mod), tvm.cpu())
    assert mod.script() == before
    roots = np.random.default_rng(0).integers(-3, 12, (9, 4)).astype("f")
    im_info, lod = np.float32([[8, 9, 1], [5, 6, 1]]), np.array([0, 4, 9])
    clipped, indices = vm["main"](*map(tvm.runtime.tensor, (roots**3, im_info, lod)))
    want = SPECS["box_clip"].reference(roots + 1, im_info, lod)
    np.testing.assert_array_equal(clipped.numpy(), want)
    np.testing.assert_array_equal(indices.numpy(), SPECS["bipartite_match"].reference(want, lod)[0])


def test_fused_kernels_are_scheduled():
    functions = tvm_ext.get_pipeline("llvm")(detection_module()).functions_items()
    (fused,) = [func for name, func in functions if "cbrt" in name.name_hint]
    assert find(fused, tirx.Ramp)
    assert not fused.body.block.alloc_buffers


@pytest.mark.parametrize(
    "wrap", [list, te.create_prim_func, lambda t: tvm.IRModule({"main": te.create_prim_func(t)})]
)
def test_it_takes_each_form_and_unaligned_arrays(wrap):
    x = te.placeholder((64,))
    kernel = tvm_ext.build(wrap([x, x * 2]))
    given, got = at_offset(np.arange(64, dtype="f"), 4), at_offset(np.zeros(64, "f"), 12)
    kernel(given, got)
    np.testing.assert_array_equal(got, given * 2)


@pytest.mark.full
def test_more_than_2_31_elements_with_32_bit_extents():
    x = te.compute((2**16, 2**15 + 1), lambda i, j: (i % 100).astype("int8"))
    got = np.zeros((2**16, 2**15 + 1), "int8")
    tvm_ext.build([x])(got)
    np.testing.assert_array_equal(got[:, -1], np.arange(2**16) % 100)


X = te.placeholder((2,), name="x")


@pytest.mark.parametrize(
    ("what", "message"),
    [(X, "must be a list"), ([X, 3], "holds a int"), ([X], "computed"), ([X + 1], "lacks 'x'")],
    ids=["tensor", "number", "no_output", "no_input"],
)
def test_bad_arguments(what, message):
    with pytest.raises(tvm_ext.Error, match=f"what .*{message}"):
        tvm_ext.build(what)
