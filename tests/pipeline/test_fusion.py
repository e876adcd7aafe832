import numpy as np
import tvm
from tvm import relax, te

import tvm_ext
from tvm_ext.pipeline.fuse import release_unfusable_groups


def test_a_field_of_a_nested_tuple_survives_fusion():
    vector = relax.TensorType((3,), "float32")
    nested = relax.Var("nested", relax.TupleType([vector, relax.TupleType([vector])]))
    builder = relax.BlockBuilder()
    with builder.function("main", [nested]):
        with builder.dataflow():
            field = builder.emit_output(nested[1][0])
        builder.emit_func_output(field)
    passes = [relax.transform.FuseOps(), release_unfusable_groups, relax.transform.FuseTIR()]
    mod = tvm.transform.Sequential(passes)(builder.get())
    a, b = (tvm.runtime.tensor(np.full(3, n, "float32")) for n in (1, 2))
    machine = relax.VirtualMachine(
        tvm.compile(mod, "llvm", relax_pipeline="default_build"), tvm.cpu()
    )
    assert machine["main"]((a, (b,))).numpy().tolist() == [2, 2, 2]


def built(body, *types):
    params = [relax.Var(f"x{n}", relax.TensorType(*kind)) for n, kind in enumerate(types)]
    bb = relax.BlockBuilder()
    with bb.function("main", params):
        with bb.dataflow():
            output = bb.emit_output(body(bb, *params))
        bb.emit_func_output(output)
    main = relax.VirtualMachine(tvm_ext.build(bb.get()), tvm.cpu())["main"]
    return lambda *arrays: main(*map(tvm.runtime.tensor, arrays)).numpy()


def test_a_group_may_need_one_size_as_a_value_and_another_as_an_extent():
    a, b = te.var("a", "int64"), te.var("b", "int64")

    def body(bb, x):
        return relax.op.broadcast_to(relax.op.shape_to_tensor(relax.ShapeExpr([a])), [b])

    assert built(body, ([a, b], "int8"))(np.zeros((5, 2), "int8")).tolist() == [5, 5]


def test_a_kernel_waits_for_the_size_that_it_is_made_with():
    def body(bb, x, count):
        early, n = bb.emit(relax.op.negative(x)), te.var("n", "int64")
        bb.match_cast(bb.emit(relax.op.tensor_to_shape(count)), relax.ShapeType([n]))
        return relax.op.negative(relax.op.broadcast_to(early, [n]))

    main = built(body, ([1], "float32"), ([1], "int64"))
    assert main(np.float32([2]), np.int64([3])).tolist() == [2, 2, 2]
