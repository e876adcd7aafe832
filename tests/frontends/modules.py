"""A Relax module as the source of a model."""

from tvm import relax, te


def module(function, name="main", attrs=None, **types):
    types = types or {"x": relax.TensorType([te.var("n", "int64"), 3], "float32")}
    builder, given = relax.BlockBuilder(), [relax.Var(*item) for item in types.items()]
    with builder.function(name, given, attrs):
        builder.emit_func_output(builder.emit(function(*given)))
    return builder.get()
