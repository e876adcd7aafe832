"""Branches, loops and tensor arrays."""

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_ext
from tests.gpu import needs_emulator, run_emulated
from tests.helpers import run_python
from tvm_ext import compile_model, load_model
from tvm_ext._tirkit import find, resolve_target
from tvm_ext.errors import InvalidValueError, UnsupportedError
from tvm_ext.paddle import (
    Block,
    Operation,
    Program,
    TensorType,
    Value,
    from_paddle,
    load,
)
from tvm_ext.paddle.formats import pir, pir_writer
from tvm_ext.paddle.formats.legacy import join_branches, two_way
from tvm_ext.pipeline import fused_kernels

from .flows import FLOWS
from .programs import Builder
from .running import check_run, in_each_version


def kernels(program, function=None):
    """The names of the kernels that the pipeline makes, or of those that `function` calls."""
    mod = fused_kernels(from_paddle(program), resolve_target("llvm"))
    names = mod.functions if function is None else find(mod[function], tvm.ir.GlobalVar)
    return [name.name_hint for name in names]


@in_each_version({name: flow.versions for name, flow in FLOWS.items()}, ["two_stages"])
def test_beside_paddle(exported, name, version):
    folder = exported(version, name)
    model = compile_model(folder)
    for index in range(len(FLOWS[name].runs)):
        check_run(model, folder / f"run_{index}.npz", 1e-5)


@pytest.mark.parametrize("name", [name for name in FLOWS if 3 in FLOWS[name].versions])
def test_prints_as_paddle_does(exported, name):
    folder = exported(3, name)
    theirs = (folder / "printed.txt").read_text().strip().splitlines()
    assert [line.rstrip() for line in str(load(folder)).splitlines()] == [*map(str.rstrip, theirs)]


def test_both_formats_have_the_same_regions(exported):
    def outline(block):
        return [
            (op.name, [outline(r[0]) for r in op.regions]) for op in block.operations if op.regions
        ]

    for name in ("nested_branches", "nested_writes"):
        old, new = (outline(load(exported(version, name)).block) for version in (2, 3))
        assert old == new != []


@pytest.mark.parametrize("version", [2, 3])
def test_a_saved_model_keeps_its_regions_and_arrays(exported, version, tmp_path):
    folder = exported(version, "collected")
    program = load(folder)
    assert str(Program(pir.read(pir_writer.write(program.block)))) == str(program)
    compile_model(program).save(tmp_path / "model")
    check_run(load_model(tmp_path / "model"), folder / "run_1.npz", 1e-5)


def test_the_module_is_well_formed(exported):
    for name in ("nested_writes", "growing", "collected"):
        mod = from_paddle(exported(3, name))
        assert relax.analysis.check_well_formed(mod)
        assert relax.analysis.check_well_formed(tvm_ext.get_pipeline()(mod), check_ty=False)


def test_storage_that_a_branch_took_is_not_used_where_that_branch_did_not_run():
    b = Builder()
    x, flag = b.input("x", (8,)), b.input("flag", (), "bool")

    def three_kernels(x):
        for _ in range(3):
            x = b.op("softmax", x, axis=0)
        return [x]

    [y] = b.branch(flag, lambda: three_kernels(x), lambda: three_kernels(b.op("exp", x)))
    model = compile_model(b.program(*three_kernels(y)))
    for taken in (True, False):
        np.testing.assert_allclose(model(np.ones(8, "float32"), np.array(taken)), 1 / 8, rtol=1e-6)


@needs_emulator
@pytest.mark.parametrize("name", ["nested_writes", "break_and_continue"])
def test_emulated(exported, name):
    folder = exported(3, name)
    mod = from_paddle(folder)
    check_run(lambda **x: run_emulated(mod, *x.values()), folder / "run_1.npz", 1e-5)


def test_a_check_belongs_to_its_branch(exported):
    x, yes = np.ones((3, 4), "float32"), np.array(1)
    with pytest.raises(ValueError, match=r"pd_op.reshape .*cannot reshape"):
        compile_model(exported(3, "checked_in_branch"))(x, yes)
    with pytest.raises(ValueError, match=r"pd_op.gather .*out of range"):
        compile_model(exported(3, "impossible_branch"))(x, yes)


def test_a_check_that_a_branch_made_is_made_again_after_it():
    b = Builder()
    x, y, flag = b.input("x", (-1,)), b.input("y", (-1,)), b.input("flag", (), "bool")
    [z] = b.branch(flag, lambda: [b.op("add", x, y)], lambda: [x])
    model = compile_model(b.program(z, b.op("add", x, y)))
    with pytest.raises(ValueError, match="do not broadcast"):
        model(np.ones(2, "float32"), np.ones(3, "float32"), np.array(False))


def test_a_long_loop_runs_in_flat_memory():
    """Each turn makes 64 KiB anew, and the tensor that grows takes a new size in each."""
    growth = run_python("""
        import resource, numpy as np, tvm_ext
        from tests.paddle.programs import Builder
        b = Builder()
        x, n, m = b.input("x", (2**14,)), b.input("n", (), "int64"), b.input("m", (), "int64")
        [y] = b.repeat(n, [x], lambda i, y: [b.op("add", y, x)])
        def longer(i, z):
            more = b.op("full", shape=(1024,), value=1, dtype="float32")
            return [b.op("concat", b.combined(z, more), b.number(0))]
        model = tvm_ext.compile_model(b.program(y, *b.repeat(m, [x], longer)))
        ones = np.ones(2**14, "float32")
        model(ones, np.array(1), np.array(1))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        y, z = model(ones, np.array(200_000), np.array(1000))
        assert (y == 200_001).all() and z.shape == (2**14 + 1024 * 1000,)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    assert int(growth) < 40 * 1024  # KiB; a block for each size would be 2 GB


def test_a_write_in_a_loop_copies_nothing(exported):
    for name in ("nested_writes", "write_to_an_input"):
        writes = [k for k in kernels(load(exported(3, name))) if "write" in k or "scatter" in k]
        assert writes
        assert all("in_place" in kernel for kernel in writes), writes


def test_layers_keep_their_kernels_in_regions_and_what_is_constant_leaves_the_loop(exported):
    program = load(exported(3, "layers_inside"))
    assert not [k for k in kernels(program) if k.startswith(("conv2d", "fused_conv2d", "pack"))]
    in_turn = kernels(program, "turn")
    assert any("conv3x3" in k for k in in_turn)
    assert not any("dense" in k or "matmul" in k for k in in_turn)


def test_a_loop_of_one_turn_is_no_loop(exported):
    assert not find(from_paddle(exported(3, "one_turn"))["main"], relax.If)
    assert "turn" not in kernels(load(exported(3, "one_turn")))


def test_each_turn_draws_other_random_numbers():
    b = Builder()

    def step(i, rows):
        bounds = b.number(0, "float32"), b.number(1, "float32")
        return [b.with_row(rows, i, b.op("uniform", b.number(2), *bounds, dtype="float32"))]

    [rows] = b.repeat(b.input("n", (), "int64"), [b.input("x", (5, 2))], step)
    assert len(np.unique(compile_model(b.program(rows))(np.array(5), np.ones((5, 2), "f")))) == 10


def test_an_operation_in_place_is_seen_outside_its_region():
    b = Builder()
    x, n = b.op("assign", b.input("x", (3, 2))), b.input("n", (), "int64")

    def step(i):
        first = b.with_row(x, i, b.number(5, "float32"), in_place=True)
        b.op("add_", first, b.number(1, "float32"))
        return []

    b.repeat(n, [], step)
    y = compile_model(b.program(x))(np.zeros((3, 2), "float32"), np.array(2))
    np.testing.assert_array_equal(y[:, 0], [7, 6, 2])


@pytest.fixture(scope="module")
def indexed_array():
    """It writes `x` at `i`, and reads at `j`."""
    b = Builder()
    x, i, j = b.input("x", (2,)), b.input("i", (), "int64"), b.input("j", (), "int64")
    array = b.array("array_write_", b.array(), x, i)
    return compile_model(b.program(b.op("array_read", array, j), b.op("array_length", array)))


def test_a_write_past_the_end_lengthens_an_array(indexed_array):
    x, length = indexed_array(np.float32([1, 2]), np.array(10), np.array(10))
    assert (x.tolist(), length.tolist()) == ([1, 2], [11])


@pytest.mark.parametrize(
    ("i", "j", "complaint"),
    [
        (0, 1, "out of range"),
        (-1, 0, "out of range"),
        (3, 1, "not been written"),
        (2**40, 0, "past"),
    ],
)
def test_bad_places_in_an_array_are_refused(indexed_array, i, j, complaint):
    with pytest.raises(InvalidValueError, match=complaint):
        indexed_array(np.float32([1, 2]), np.array(i), np.array(j))


def test_a_copy_or_a_slice_of_an_array_is_another_array():
    b = Builder()
    x, n, array = b.input("x", (1,)), b.input("n", (), "int64"), b.array()

    def step(i):
        b.array("array_write_", array, b.op("add", x, b.op("cast", i, dtype="float32")), i)
        return []

    b.repeat(n, [], step)
    copy, part = (
        b.array("assign_array", array),
        b.array("slice_array", array, b.number(1), b.number(-1)),
    )
    b.array("array_write_", array, b.op("full", shape=(3,), value=9, dtype="float32"), b.number(1))
    joined = [b.op("array_to_tensor", a, results=2, axis=0) for a in (array, copy, part)]
    model = compile_model(b.program(*joined[0], joined[1][0], joined[2][0]))
    results = [y.tolist() for y in model(np.float32([0]), np.array(4))]
    assert results == [[0, 9, 9, 9, 2, 3], [1, 3, 1, 1], [0, 1, 2, 3], [1, 2]]
    with pytest.raises(InvalidValueError, match="array"):
        model(np.float32([0]), np.array(0))


def test_branches_of_different_ranks_are_refused():
    b = Builder()
    x, y = b.input("x", (2,)), b.input("y", (2, 2))
    results = b.branch(b.input("flag", (), "bool"), lambda: [x], lambda: [y])
    with pytest.raises(
        UnsupportedError, match=r"pd_op.if .*float32 of rank 1 or float32 of rank 2"
    ):
        from_paddle(b.program(*results))


def test_a_loop_that_changes_a_rank_must_make_a_turn(exported):
    with pytest.raises(InvalidValueError, match="the model cannot run"):
        compile_model(exported(3, "sum_from_a_number"))(np.ones((4, 3), "float32"), np.array(0))


def test_malformed_regions_are_refused():
    b = Builder()
    flag = b.input("flag", (), "bool")
    *start, end = b.program(flag).block.operations
    for regions in ([], [[Block([])]], [[Block([Operation("cf.yield", [flag])])], [Block([])]]):
        program = Program(Block([*start, Operation("pd_op.if", [flag], [], {}, regions), end]))
        with pytest.raises(InvalidValueError, match=r"pd_op\.if .*must"):
            tvm_ext.from_paddle(program)


def test_a_block_still_ends_with_its_yield_after_a_branch_that_it_does_not_read():
    flag = Value(TensorType((), "bool"))
    branch, end = two_way(flag, ((), ()), ((), ()), []), Operation("cf.yield", [flag])
    assert [op.name for op in join_branches([branch, end])] == ["pd_op.if", "cf.yield"]


def test_deep_nests_of_growing_loops_are_refused_and_do_not_hang():
    b = Builder()
    x, n = b.input("x", (1,)), b.input("n", (), "int64")

    def nest(depth):
        def step(_, y):
            more = nest(depth - 1) if depth else x
            return [b.op("concat", b.combined(y, more), b.number(0))]

        return b.repeat(n, [x], step)[0]

    with pytest.raises(UnsupportedError, match="nested too deeply"):
        from_paddle(b.program(nest(25)))


def test_an_image_keeps_its_channels_last_into_a_branch(exported):
    """One transposition is for the linear layer, and one for each branch's result."""
    called = kernels(load(exported(3, "layers_inside")), "main")
    assert sum("transpose" in kernel for kernel in called) <= 3, called


def test_a_false_assertion_stops_the_model(exported):
    model = compile_model(exported(3, "asserted"))
    with pytest.raises(ValueError, match=r"pd_op.assert .*the assertion fails"):
        model(np.ones((2, 3), "float32"), np.array(4))
