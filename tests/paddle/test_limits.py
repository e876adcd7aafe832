"""A small file that declares something huge is refused, or converted, without making it."""

import contextlib
import struct
import tracemalloc
import zipfile

import numpy as np

from tvm_ext import compile_model, load_model
from tvm_ext.paddle import from_paddle, load
from tvm_ext.paddle.formats.loader import MAX_PROGRAM_BYTES
from tvm_ext.paddle.formats.messages import CLASSES

from .refusals import refused
from .writers import Legacy, pir_op, save_pir


@contextlib.contextmanager
def in_a_mebibyte():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def save_chain(folder, *steps):
    """Step `i`, which is `(operator, operands, attributes)`, makes value `i + 1`."""
    ops = [
        pir_op(op, operands, {i + 1: [-1]}, **given)
        for i, (op, operands, given) in enumerate(steps)
    ]
    return save_pir(folder, [*ops, pir_op("1.fetch", [len(steps)], {}, name="y")])


def test_the_size_of_a_program(linear):
    with linear.open("r+b") as file:
        file.truncate(MAX_PROGRAM_BYTES + 1)
    with in_a_mebibyte(), refused(ValueError, "the limit for a program is 256 MiB"):
        load(linear)


def test_a_weight_larger_than_its_file(tmp_path):
    model = Legacy()
    model.variable("w", [2**28], persistable=True)
    description = CLASSES["Tensor"](dtype=5, shape=[2**28]).SerializeToString()
    header = struct.pack("<IQII", 0, 0, 0, len(description))
    (tmp_path / "inference.pdiparams").write_bytes(header + description)
    with in_a_mebibyte(), refused(ValueError, "ends inside weight 'w'"):
        load(model.save(tmp_path))


def test_a_member_larger_than_its_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "m", "w") as archive:
        archive.writestr("tvm_ext.json", '{"format": 1, "shapes": {}, "code": {}}')
        archive.write(save_pir(tmp_path, []), "inference.json")
        archive.writestr("model.bin", b"")
        archive.getinfo("model.bin").file_size = 2**30
    with in_a_mebibyte(), refused(ValueError, "model.bin is compressed, or is too large"):
        load_model(tmp_path / "m")


def test_a_member_that_would_inflate(tmp_path):
    with zipfile.ZipFile(tmp_path / "m", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("tvm_ext.json", b" " * 2**22)
    with in_a_mebibyte(), refused(ValueError, "tvm_ext.json is compressed"):
        load_model(tmp_path / "m")


def test_levels_of_lod(tmp_path):
    model = Legacy()
    model.variable("x", [1], lod_level=2**31 - 1)
    with refused(ValueError, "2147483647 levels of LoD; the limit is 16"):
        load(model.save(tmp_path))


def test_nested_blocks_of_a_pdmodel(tmp_path):
    model = Legacy()
    for index in range(1, 2000):
        model.op("while", {}, {}).attributes.add(name=b"sub_block", kind=8, block=index)
        model.block = model.message.blocks.add()
    with refused(ValueError, "deeper than the limit of 32"):
        load(model.save(tmp_path))


def test_running_out_of_memory(linear, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(np, "empty", exhausted)
    with refused(MemoryError, "inference.pdiparams: there is not enough memory"):
        load(linear)


def outer_sums(count):
    """Steps that add `count` constants of 1024 items, each along an axis of its own."""
    fill = {"value": 1.0, "dtype": "float32"}
    steps = [("1.full", [], fill | {"shape": [1024] + [1] * axis}) for axis in range(count)]
    return steps + [("1.add", [count + i, i + 1], {}) for i in range(count - 1)]


def test_constants_are_not_folded_into_larger_ones(tmp_path):
    with in_a_mebibyte():
        main = from_paddle(save_chain(tmp_path, *outer_sums(2)))["main"]
    assert [int(n) for n in main.ret_ty.shape] == [1024, 1024]


def test_the_size_of_a_computed_tensor(tmp_path):
    with refused(ValueError, r"pd_op.add \(%8\).*over the limit of 2\*\*40"):
        from_paddle(save_chain(tmp_path, *outer_sums(5)))


def test_the_length_of_a_shape_that_comes_from_data(tmp_path):
    model = Legacy()
    model.feed("n", [10**6], dtype="int64")
    model.variable("y", [-1], "int64")
    model.op("reshape2", {"X": "n", "Shape": "n"}, {"Out": "y"})
    model.fetch("y")
    with refused(NotImplementedError, "shape has 1000000 items from data; the limit is 64"):
        from_paddle(model.save(tmp_path))


def test_a_batch_norm_makes_up_no_large_parameters(tmp_path):
    data = [pir_op("1.data", [], {i: [1, 2**26][i - 1 :]}, name=f"x{i}") for i in (1, 2)]
    options = dict.fromkeys(("is_test", "use_global_stats", "trainable_statistics"), True)
    options |= {"momentum": 0.9, "epsilon": 0.1, "data_format": "NCHW"}
    norm = pir_op("1.batch_norm", [1, 2, 2, 0, 0], {3: [1, 2**26]}, **options)
    with in_a_mebibyte():
        from_paddle(save_pir(tmp_path, [*data, norm, pir_op("1.fetch", [3], {}, name="y")]))


def test_long_arithmetic_on_an_open_size(tmp_path):
    """Each squaring doubles the expression, so it is left for the model to compute."""
    steps = [("1.full_int_array", [], {"value": [3], "dtype": "int64"})]
    steps += [("1.data", [], {"name": "x"}), ("1.shape64", [2], {})]
    for _ in range(40):
        steps += [("1.multiply", [len(steps)] * 2, {}), ("1.add", [len(steps) + 1, 1], {})]
    module = from_paddle(save_chain(tmp_path, *steps))
    assert module["main"].script().count("R.multiply") == 40


def test_an_open_size_that_many_operators_change(tmp_path):
    """Each round repeats the items three times, and keeps every second one."""
    lists = [[3], [0], [2**31 - 1], [2]]
    steps = [("1.full_int_array", [], {"value": value, "dtype": "int64"}) for value in lists]
    steps.append(("1.data", [], {"name": "x"}))
    expected = x = np.arange(3, dtype="float32")
    for _ in range(10):
        steps.append(("1.tile", [len(steps), 1], {}))
        steps.append(("1.strided_slice", [len(steps), 2, 3, 4], {"axes": [0]}))
        expected = np.tile(expected, 3)[::2]
    path = save_chain(tmp_path, *steps)
    assert "size_" in from_paddle(path)["main"].script()
    np.testing.assert_array_equal(compile_model(path)(x), expected)
