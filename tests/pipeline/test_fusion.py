import numpy as np
import tvm
from tvm import relax

from tvm_ext.pipeline._fusion import release_empty_groups


def test_a_field_of_a_nested_tuple_survives_fusion():
    vector = relax.TensorType((3,), "float32")
    nested = relax.Var("nested", relax.TupleType([vector, relax.TupleType([vector])]))
    builder = relax.BlockBuilder()
    with builder.function("main", [nested]):
        with builder.dataflow():
            field = builder.emit_output(nested[1][0])
        builder.emit_func_output(field)
    passes = [relax.transform.FuseOps(), release_empty_groups, relax.transform.FuseTIR()]
    mod = tvm.transform.Sequential(passes)(builder.get())
    a, b = (tvm.runtime.tensor(np.full(3, n, "float32")) for n in (1, 2))
    machine = relax.VirtualMachine(
        tvm.compile(mod, "llvm", relax_pipeline="default_build"), tvm.cpu()
    )
    assert machine["main"]((a, (b,))).numpy().tolist() == [2, 2, 2]
