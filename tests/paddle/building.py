"""Steps for building a program with either version of Paddle, whose module is `p`."""

import numpy as np

NMS_OUTPUTS = ("Out", "Index:int32", "NmsRoisNum:int32")


def is_legacy(p):
    return p.__version__.startswith("2.")


def legacy(p, kind, inputs, outputs=("Out",), **attributes):
    """Append one of Paddle 2's operators. An output is "Slot", "Slot:dtype" or "Slot=Input"."""
    helper, results = p.base.layer_helper.LayerHelper(kind), {}
    for output in outputs:
        output, _, twin = output.partition("=")
        slot, _, dtype = output.partition(":")
        make = helper.create_variable_for_type_inference
        results[slot] = inputs[twin] if twin else make(dtype or "float32")
    helper.append_op(type=kind, inputs=inputs, outputs=results, attrs=attributes)
    return list(results.values())


def operator(p, kind, inputs, outputs=("Out",), **attributes):
    """An operator itself, by Paddle 2's names and with its arguments in Paddle 3's order.

    `kind` is "old:new" where the two versions call it differently.
    """
    old, _, new = kind.partition(":")
    if is_legacy(p):
        return legacy(p, old, inputs, outputs, **attributes)
    results = getattr(p._C_ops, new or old)(*inputs.values(), *attributes.values())
    return list(results) if isinstance(results, list | tuple) else [results]


def weight(p, *shape, positive=False, dtype="float32"):
    values = np.random.uniform(0.5 if positive else -1, 1.5, shape).astype(dtype)
    return p.create_parameter(shape, dtype, default_initializer=p.nn.initializer.Assign(values))


def as_boxes(p, x):
    corner = p.abs(x[..., :2])
    return p.concat([corner, corner + p.abs(x[..., 2:]) + 0.5], axis=-1)
