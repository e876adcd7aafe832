import gc
import random

import numpy as np
import pytest
from tvm import relax

import tvm_ext
from tvm_ext import compile_model
from tvm_ext.paddle import (
    Block,
    Operation,
    Program,
    TensorType,
    Value,
    VectorType,
    from_paddle,
    register_converter,
)

from .programs import one_operation
from .refusals import refused
from .writers import WEIGHTS, Legacy, legacy_linear, pir_op, save_linear, save_pir


def ones(*shape):
    return np.ones(shape, "float32")


def test_an_open_dimension_serves_any_size(linear):
    run = compile_model(linear)
    for rows in (1, 5):
        x = np.arange(3 * rows, dtype="float32").reshape(rows, 3)
        np.testing.assert_equal(run(x=x), np.maximum(x @ WEIGHTS["w"] + WEIGHTS["b"], 0))


def test_shapes_fix_open_dimensions(linear):
    main = from_paddle(linear, {"x": (np.int64(4), None)})["main"]
    assert [int(n) for n in main.ret_ty.shape] == [4, 2]
    assert list(main.attrs["output_names"]) == ["y"]


@pytest.mark.parametrize(
    ("shapes", "builtin", "cause"),
    [
        ({"image": (1, 3)}, ValueError, r"names 'image', but the inputs are \['x'\]"),
        ({"x": (1, 4)}, ValueError, r"\(1, 4\), but the program declares \(-1, 3\)"),
        ({"x": (3,)}, ValueError, "but the program declares"),
        ({"x": (-2, 3)}, ValueError, "negative"),
        ({"x": (1.0, 3)}, TypeError, "sequence of integers"),
        ({"x": 3}, TypeError, "sequence of integers"),
        ((1, 3), TypeError, "must map input names"),
    ],
)
def test_wrong_shapes(linear, shapes, builtin, cause):
    with refused(builtin, cause):
        from_paddle(linear, shapes)


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    ops = [pir_op(name, [], {}) for name in ("1.zeta", "1.alpha", "1.zeta")]
    path = save_pir(tmp_path, [*ops, pir_op("1.relu", [], {}, slope=0.5)])
    listing = r"pd_op.alpha \(1\), pd_op.relu with attribute slope \(1\), pd_op.zeta \(2\)"
    with refused(NotImplementedError, listing):
        from_paddle(path)


def test_a_fusion_switch_is_dropped_only_when_it_is_off(tmp_path):
    save_linear(tmp_path, ".pdmodel")
    from_paddle(legacy_linear(fuse_activation=b"").save(tmp_path))
    with refused(NotImplementedError, "pd_op.relu with attribute fuse_activation"):
        from_paddle(legacy_linear(fuse_activation=b"gelu").save(tmp_path))


def test_a_legacy_input_that_pir_lacks_is_refused(tmp_path):
    model = Legacy()
    model.feed("x", [1, 1, 1, 1])
    model.op("conv2d", {"Input": "x", "Filter": "x", "ResidualData": "x"}, {"Output": "x"})
    with refused(NotImplementedError, "legacy.conv2d"):
        from_paddle(model.save(tmp_path))


CONV = {"strides": (1, 1), "paddings": (0, 0), "dilations": (1, 1), "groups": 1}
CONV |= {"padding_algorithm": "EXPLICIT", "data_format": "NCHW"}


@pytest.mark.parametrize(
    ("change", "builtin", "cause"),
    [
        ({"padding_algorithm": "CAUSAL"}, NotImplementedError, "padding_algorithm must be one of"),
        ({"strides": (0, 1)}, ValueError, "strides must be 2 positive"),
        ({"strides": "11"}, ValueError, "strides must be a list of integers"),
        ({"paddings": (1, 1, 1)}, ValueError, "paddings must be 2 or 4"),
        ({"groups": 2}, ValueError, r"x has shape \[1, 2, 4, 4\]"),
        ({"dilations": (2, 2)}, ValueError, "is smaller than"),
    ],
)
def test_a_refusal_names_the_operation_and_the_attribute(change, builtin, cause, capfd):
    program = one_operation("pd_op.conv2d", [(1, 2, 4, 4), (2, 2, 3, 3)], **CONV | change)
    with refused(builtin, rf"pd_op.conv2d \(%2\): .*{cause}"):
        from_paddle(program)
    gc.collect()
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (pir_op("1.relu", [0], {3: [2]}), "x cannot be absent"),
        (pir_op("1.relu", [2], {3: [2]}), "x cannot be a list of tensors"),
        (pir_op("1.stack", [1], {3: [2]}, axis=0), "x cannot be one tensor"),
        (pir_op("0.combine", [1, 2], {3: [2]}), "items cannot be a list of tensors"),
    ],
)
def test_an_operand_of_the_wrong_kind_is_named(tmp_path, step, cause):
    start = [pir_op("1.data", [], {1: [2]}, name="x"), pir_op("0.combine", [1], {2: [2]})]
    with refused(ValueError, f"operand {cause}"):
        from_paddle(save_pir(tmp_path, [*start, step, pir_op("1.fetch", [3], {}, name="y")]))


def test_adaptive_maximum_over_bins_that_overlap():
    attributes = {"strides": (1, 1), "paddings": (0, 0), "padding_algorithm": "EXPLICIT"}
    attributes |= {"pooling_type": "max", "adaptive": True, "data_format": "NCHW"}
    attributes |= dict.fromkeys(("ceil_mode", "exclusive", "global_pooling"), False)
    run = compile_model(one_operation("pd_op.pool2d", [(1, 1, -1, 4)], [3, 1], **attributes))
    x = np.random.default_rng(0).uniform(-2, -1, (1, 1, 5, 4)).astype("float32")
    x[0, 0, 3:] = -np.inf
    expected = [x[0, 0, start:stop].max() for start, stop in ((0, 2), (1, 4), (3, 5))]
    np.testing.assert_array_equal(run(x0=x).ravel(), expected)


@pytest.mark.parametrize(
    ("program", "good", "bad"),
    [
        (one_operation("pd_op.add", [(-1,), (-1,)]), [(3,), (3,)], [(3,), (2,)]),
        (one_operation("pd_op.reshape", [(-1, 3)], [2, -1]), [(4, 3)], [(3, 3)]),
        (one_operation("pd_op.reshape", [(-1, 3)], [2, 3]), [(2, 3)], [(1, 3)]),
    ],
)
def test_open_sizes_that_do_not_fit_fail_when_run(program, good, bad):
    run = compile_model(program)
    assert run(**{f"x{i}": ones(*shape) for i, shape in enumerate(good)}).all()
    with pytest.raises(
        (ValueError, RuntimeError),
        match=r"pd_op.\w+ \(%2\): (axis -1 has the sizes 3 and 2|cannot reshape)",
    ):
        run(**{f"x{i}": ones(*shape) for i, shape in enumerate(bad)})


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_scalar_keeps_the_shape_that_the_program_declares(tmp_path, shape):
    model = Legacy()
    model.feed("x", [3])
    model.variable("y", shape)
    model.op("matmul_v2", {"X": "x", "Y": "x"}, {"Out": "y"}, trans_x=False, trans_y=False)
    model.fetch("y")
    y = compile_model(model.save(tmp_path))(x=ones(3))
    np.testing.assert_array_equal(y, 3 * ones(*shape), strict=True)


def test_fill_constant_is_exact_or_refused(tmp_path):
    def fill(text):
        model = Legacy()
        model.variable("y", [1], "int64")
        model.op("fill_constant", {}, {"Out": "y"}, shape=[1], dtype=3, value=0.0, str_value=text)
        model.fetch("y")
        return model.save(tmp_path)

    assert compile_model(fill(b"9007199254740993"))().tolist() == [2**53 + 1]
    for text in (b"1e30", b"nan"):
        with refused(ValueError, "does not fit int64"):
            from_paddle(fill(text))


def test_lists_pass_between_operations():
    scalar = TensorType((), "float32")
    a, b, first, second = (Value(scalar) for _ in range(4))
    pair = Value(VectorType((scalar, scalar)))
    ops = [
        Operation("pd_op.data", (), [a], {"name": "a"}),
        Operation("pd_op.data", (), [b], {"name": "b"}),
        Operation("builtin.combine", [b, a], [pair]),
        Operation("builtin.split", [pair], [first, second]),
        Operation("pd_op.fetch", [first], (), {"name": "y"}),
    ]
    assert compile_model(Program(Block(ops)))(a=ones(), b=2 * ones()) == 2


def test_a_lod_is_a_second_input_and_follows_its_rows(tmp_path):
    @register_converter("pd_op.offsets")
    def offsets(ctx, x):
        return ctx.lod(0)

    model = Legacy()
    model.feed("boxes", [-1, 4], lod_level=1)
    model.feed("other", [1], col=1)
    model.variable("positive", [-1, 4], lod_level=1)
    model.variable("y", [-1], "int64")
    model.op("relu", {"X": "boxes"}, {"Out": "positive"})
    model.op("offsets", {"X": "positive"}, {"Out": "y"})
    model.fetch("y")
    path = model.save(tmp_path)
    assert list(from_paddle(path)["main"].attrs["input_names"]) == ["boxes", "boxes_lod", "other"]
    run = compile_model(path, {"boxes_lod": (3,)})
    assert run(boxes=ones(5, 4), boxes_lod=np.array([0, 2, 5]), other=ones(1)).tolist() == [
        0,
        2,
        5,
    ]


def test_a_users_converter():
    @register_converter("pd_op.shift")
    def shift(ctx, x, *, by: float):
        return relax.op.add(x, relax.const(by, ctx.dtype(x)))

    program = one_operation("pd_op.shift", [(1, 1)], by=2.5, stop_gradient=(True,))
    assert compile_model(program)(x0=ones(1, 1)) == 3.5
    with refused(ValueError, "missing a required.*'by'"):
        from_paddle(one_operation("pd_op.shift", [(1, 1)]))
    with refused(ValueError, "override=True"):
        register_converter("pd_op.shift")(shift)
    register_converter("pd_op.shift", override=True)(lambda ctx, x, *, by: None)
    with refused(NotImplementedError, "%1 is used, but its converter does not compute it"):
        from_paddle(program)
    with refused(ValueError, "lacks its dialect"):
        register_converter("shift")
    with refused(TypeError, "takes names"):
        register_converter(shift)


def test_an_inputs_name_never_reaches_generated_code(tmp_path):
    model, name = Legacy(), "1); 图/x"
    model.feed(name, [-1])
    model.fetch(name)
    main = from_paddle(model.save(tmp_path))["main"]
    assert main.params[0].name == "_1_____x"
    assert list(main.attrs["input_names"]) == [name]


@pytest.mark.parametrize(
    ("operator", "attributes", "expected"),
    [
        ("hardswish", {"threshold": 4.0, "scale": 2.0, "offset": 1.0}, [0, 1, 10]),
        ("relu6", {"threshold": 2.0}, [0, 1, 2]),
        ("swish", {"beta": 0.0}, [-1, 0.5, 2.5]),
    ],
)
def test_attributes_that_only_older_paddles_follow(operator, attributes, expected):
    model = compile_model(one_operation(f"pd_op.{operator}", [(1, 3)], **attributes))
    np.testing.assert_allclose(model(np.float32([[-2, 1, 5]])), [expected])


def test_cbrt():
    x = np.array([[-8, 0, 27]], "float32")
    y = compile_model(one_operation("pd_op.cbrt", [(1, 3)]))(x)
    np.testing.assert_allclose(y, [[-2, 0, 3]], rtol=1e-6)


def test_an_open_image_that_is_too_small_is_refused_when_run():
    model = compile_model(one_operation("pd_op.conv2d", [(1, 1, -1, 3), (1, 1, 3, 3)], **CONV))
    for height in (0, 1, 2):
        with refused(ValueError, rf"\(1, 1, {height}, 3\).*conv2d.*smaller than the window"):
            model(ones(1, 1, height, 3), ones(1, 1, 3, 3))
    assert model(ones(1, 1, 3, 3), ones(1, 1, 3, 3)).item() == 9


@pytest.mark.parametrize(
    ("operator", "slots", "good", "shape", "bad", "cause"),
    [
        ("lookup_table_v2", ("Ids", "W"), [5, 0], (2, 2), [[6, 0], [0, -1]], "out of range"),
        ("gather", ("Index", "X"), [-6, 5], (2, 2), [[6, 0], [0, -7]], "out of range"),
        ("elementwise_mod", ("Y", "X"), [1, -2], (6, 2), [[1, 0]], "divided by zero"),
        ("reshape2", ("Shape", "X"), [-1, 4], (3, 4), [[5, -1], [-1, -1], [-3, -4]], "shape"),
        ("reshape2", ("Shape", "X"), [0, -1], (6, 2), [[2**62, 4], [2**62 + 3, 4]], "shape"),
        ("expand_v2", ("Shape", "X"), [-1, 2], (6, 2), [[7, 2]], "cannot expand"),
    ],
)
def test_bad_data_is_refused_when_run(tmp_path, operator, slots, good, shape, bad, cause):
    program = Legacy()
    program.feed("n", [2], dtype="int64")
    program.feed("x", [6, 2], col=1, dtype="int64")
    program.variable("y", [-1, -1], "int64")
    program.op(operator, dict(zip(slots, "nx", strict=True)), {"Out": "y"})
    program.fetch("y")
    model, x = compile_model(program.save(tmp_path)), np.ones((6, 2), "int64")
    for numbers in bad:
        with refused(ValueError, cause):
            model(np.array(numbers), x)
    assert model(np.array(good), x).shape == shape


def test_open_slices_are_pythons():
    rng, x = random.Random(0), Value(TensorType((-1,), "float32"))
    ops, cuts = [Operation("pd_op.data", (), [x], {"name": "x"})], []
    for _ in range(16):
        bounds = [rng.choice([*range(-6, 7), 2**31 - 1, -(2**31)]) for _ in range(2)]
        bounds.append(rng.choice([-3, -1, 1, 2]))
        operands, y = [Value(TensorType((1,), "int64")) for _ in bounds], Value(x.type)
        for bound, value in zip(bounds, operands, strict=True):
            constant = {"value": (bound,), "dtype": "int64"}
            ops.append(Operation("pd_op.full_int_array", (), [value], constant))
        ops.append(Operation("pd_op.strided_slice", [x, *operands], [y], {"axes": (0,)}))
        ops.append(Operation("pd_op.fetch", [y], (), {"name": "y"}))
        cuts.append(slice(*bounds))
    model = compile_model(Program(Block(ops)))
    for length in range(9):
        items = np.arange(length, dtype="float32")
        np.testing.assert_equal(model(items), tuple(items[cut] for cut in cuts))


def test_a_json_programs_lod_is_optional(tmp_path):
    data = [pir_op("1.data", [], {i: [-1, 5 - i]}, name=n) for i, n in ((1, "boxes"), (2, "info"))]
    clip = [pir_op("1.box_clip", [1, 2], {3: [-1, 4]}), pir_op("1.fetch", [3], {}, name="y")]
    path = save_pir(tmp_path, data + clip)
    assert list(from_paddle(path)["main"].attrs["input_names"]) == ["boxes", "info"]
    model, boxes = compile_model(path), 99 * ones(3, 4)
    info = np.array([[5, 5, 1], [9, 9, 1]], "float32")
    assert model(boxes, info)[:, 0].tolist() == [4, 4, 4]
    assert model(boxes, info, boxes_lod=[0, 1, 3])[:, 0].tolist() == [4, 8, 8]
    assert model(boxes, np.array([0, 2, 3], "int32"), info)[:, 0].tolist() == [4, 4, 8]
    with refused(ValueError, "lod must end at the number of rows"):
        model(boxes, info, boxes_lod=[0, 1, 4])


def test_an_open_width_of_boxes_is_checked_when_run():
    model = compile_model(one_operation("pd_op.box_clip", [(-1, -1), (1, -1)]))
    info = np.array([[5, 5, 1]], "float32")
    np.testing.assert_array_equal(model(9 * ones(2, 4), info), 4 * ones(2, 4))
    with refused(ValueError, "axis 1 of boxes must be 4"):
        model(ones(2, 3), info)


def test_regions_must_be_split_into_images(tmp_path):
    def program(**counts):
        model = Legacy()
        model.feed("boxes", [3, 1, 4])
        model.feed("scores", [3, 1], col=1)
        model.feed("counts", [2], col=2, dtype="int64")
        model.variable("y", [-1, 6])
        inputs = {"BBoxes": "boxes", "Scores": "scores", **counts}
        options = {"score_threshold": 0.5, "nms_top_k": -1, "keep_top_k": -1}
        model.op("multiclass_nms3", inputs, {"Out": "y"}, **options, background_label=-1)
        model.fetch("y")
        return model.save(tmp_path)

    with refused(ValueError, "need rois_num, or boxes that declare a LoD"):
        from_paddle(program())
    model, boxes = (
        compile_model(program(RoisNum="counts")),
        ones(3, 1, 1) * np.float32([0, 0, 1, 1]),
    )
    assert model(boxes, ones(3, 1), np.array([2, 1])).shape == (2, 6)
    assert model(boxes, 0 * ones(3, 1), np.array([2, 1])).shape == (0, 6)
    for counts in ([2, 2], [4, -1]):
        with refused(ValueError, "rois_num.*must (end at the number of rows|not decrease)"):
            model(boxes, ones(3, 1), np.array(counts))


def test_a_sum_over_an_open_axis_that_is_empty():
    model = compile_model(one_operation("pd_op.sum", [(-1, 40)], [0], keepdim=False))
    for rows in (3, 0):
        np.testing.assert_array_equal(model(ones(rows, 40)), rows * ones(40))


def test_the_sign_of_nan_is_nan():
    run = compile_model(one_operation("pd_op.sign", [(1, 4)]))
    np.testing.assert_array_equal(run(np.float32([[-3, 0, np.nan, 2]])), [[-1, 0, np.nan, 1]])


def test_paddle_3s_all_reduce_in_place(tmp_path):
    ops = [pir_op("1.data", [], {1: [2]}, name="x"), pir_op("1.all_reduce_", [1], {2: [2]})]
    model = tvm_ext.compile_model(save_pir(tmp_path, [*ops, pir_op("1.fetch", [2], {}, name="y")]))
    assert model(np.float32([1, 2])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("version", "answers"),
    [
        (1_008_005, [[-3, -3], [-1, 1], [1, -1], [-7, 14]]),  # as Paddle 1.8.5 gives them
        (2_006_002, [[-4, -4], [1, -1], [1, -1], [-14, 7]]),
    ],
)
def test_a_program_means_what_it_did_to_the_paddle_that_saved_it(tmp_path, version, answers):
    program, dtypes = Legacy(), ["int64", "int64", "float32", "float32"]
    program.message.version.number = version
    for col, (name, dtype) in enumerate(zip("abcd", dtypes, strict=True)):
        program.feed(name, [2], col, dtype=dtype)
        program.variable(name.upper(), [2], dtype)
    program.op("elementwise_floordiv", {"X": "a", "Y": "b"}, {"Out": "A"})
    program.op("elementwise_mod", {"X": "a", "Y": "b"}, {"Out": "B"})
    program.op("elementwise_mod", {"X": "c", "Y": "d"}, {"Out": "C"})
    program.op("leaky_relu", {"X": "c"}, {"Out": "D"}, alpha=2.0)
    for col, name in enumerate("ABCD"):
        program.fetch(name, col)
    tvm_ext.compile_model(program.save(tmp_path)).save(tmp_path / "saved")
    inputs = map(np.array, [[-7, 7], [2, -2]] * 2, dtypes)
    assert [y.tolist() for y in tvm_ext.load_model(tmp_path / "saved")(*inputs)] == answers
