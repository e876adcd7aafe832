"""Every converter beside real Paddle, with seeded random attributes, shapes and dtypes."""

import functools
import subprocess
from collections import defaultdict

import pytest

from tests.helpers import ROOT
from tests.peers import paddle_python
from tvm_ext import compile_model
from tvm_ext.paddle import load
from tvm_ext.paddle.convert.registry import CONVERTERS, converter_of

from .cases import CASES
from .draws import FAMILIES
from .flows import FLOWS
from .running import check_run, in_each_version

DRAWS = 8
# `cases` has none of their operators, so one draw of each is among the quick tests.
WITHOUT_CASES = (
    "formulas",
    "images",
    "indexing",
    "products",
    "quantization",
    "rearranging",
    "sorting",
)
QUICK = [name for name, (_, _, module) in FAMILIES.items() if module in WITHOUT_CASES]
# The attributes that neither Paddle lets us vary.
CONSTANT = {
    "is_test",  # saving for inference sets it
    *("dropout.p", "max.axis", "mean.axis", "min.axis"),  # now operands
    *("relu6.threshold", "swish.beta"),  # test_convert.py has these five, which Paddle 2.6 ignores
    *("hardswish.offset", "hardswish.scale", "hardswish.threshold"),
    *("centre_single", "old_bounds", "halves_to_even"),  # our own: each is present or absent
    *("full_int_array.dtype", "place"),
    # These have one value that is taken, or no effect on a result.
    *("unpool.data_format", "unpool3d.data_format", "rnn.seed", "memcpy.dst_place_type"),
    "assert.summarize",
    *(f"lp_pool2d.{name}" for name in ("exclusive", "pooling_type", "global_pooling", "adaptive")),
    *("output_size", "numeric_stable_mode", "qmin", "qmax", "moving_rate", "window_size"),
    *("deformable_conv.im2col_step", "dequantize_linear.round_type"),
    # Code that another operator shares has these.
    *("set_value.shape", "prod.reduce_all", "logcumsumexp.exclusive", "kldiv_loss.reduction"),
    *("max_pool3d_with_index.global_pooling", "max_pool3d_with_index.ceil_mode"),
}
# Paddle's random numbers are not ours, and it has no CPU kernel for the last two.
NOT_DRAWN = "uniform gaussian randint randperm multinomial gumbel_softmax pad2d rms_norm"
# Neither Paddle saves these from a draw, or runs them alone. Each has a test of its own.
NOT_SAVED = """all_gather all_reduce all_reduce_ assign_out_ bernoulli cbrt legacy.trunc_remainder
    memcpy trunc_divide"""


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """`drawn(version, family)` lists the folders of the programs that Paddle accepted."""

    @functools.cache
    def export(version, count):
        root = tmp_path_factory.mktemp("draws")
        command = [paddle_python(version), "-m", "tests.paddle.export_draws", root, "0", str(count)]
        command += QUICK if count == 1 else []
        process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1800)
        assert process.returncode == 0, process.stderr[-3000:]
        return root

    return lambda version, name, count=DRAWS: sorted(
        r.parent for r in export(version, count).glob(f"{name}/*/run_0.npz")
    )


PAIRS = [(name, version) for name, (_, versions, _) in FAMILIES.items() for version in versions]


@in_each_version({name: versions for name, (_, versions, _) in FAMILIES.items() if name in QUICK})
def test_first_draw(drawn, name, version):
    [folder] = drawn(version, name, 1)
    check_run(compile_model(folder), folder / "run_0.npz", 2e-5)


@pytest.mark.full
@pytest.mark.parametrize(("name", "version"), PAIRS)
def test_family(drawn, name, version):
    folders = drawn(version, name)
    assert len(folders) >= DRAWS // 2, "Paddle refuses most of this family"
    for folder in folders:
        print(load(folder))  # pytest shows it if the check fails
        check_run(compile_model(folder), folder / "run_0.npz", 2e-5)


@pytest.mark.full
def test_every_converter_is_run_beside_paddle(drawn, exported):
    folders = [folder for name, version in PAIRS for folder in drawn(version, name)]
    folders += [exported(version, name) for name in CASES for version in CASES[name].versions]
    folders += [exported(version, name) for name in FLOWS for version in FLOWS[name].versions]
    used = {converter_of(op) for folder in folders for op in load(folder).block.walk()}
    functions = {converter.function for converter in used if converter}
    unused = {name for name, found in CONVERTERS.items() if found.function not in functions}
    assert {name.removeprefix("pd_op.") for name in unused} == {
        *NOT_DRAWN.split(),
        *NOT_SAVED.split(),
    }


@pytest.mark.full
def test_every_attribute_takes_several_values(drawn):
    values = defaultdict(set)
    for name, version in PAIRS:
        for op in (op for folder in drawn(version, name) for op in load(folder).block.walk()):
            for attribute, value in op.attributes.items():
                if converter := converter_of(op):
                    values[converter.function.__qualname__, attribute].add(repr(value))
    fixed = {
        f"{name.removeprefix('pd_op.')}.{attribute}"
        for name, converter in CONVERTERS.items()
        for attribute in converter.attributes
        if len(values[converter.function.__qualname__, attribute]) < 2
        and attribute not in CONSTANT
        and name.removeprefix("pd_op.") not in NOT_DRAWN.split()
        and not name.startswith("pd_op.all_")  # collectives need a group
    }
    assert fixed - CONSTANT == set()
