"""What a failure says, and expected errors."""

import re

import numpy as np
import pytest

import tvm_ext
from tests.testing.failures import capped, failure_of
from tvm_ext.testing import CheckError, OpSpec, check_op


def test_a_failure_gives_the_worst_element_the_smallest_input_and_a_line_that_repeats_it():
    spec = OpSpec(capped, np.positive, [(1,), np.float32([[0, 6, 1], [9, 7, 2]])], domain=(-1, 0))
    message = failure_of(spec, seed=3)
    assert "Worst index (1, 0): got 5.0, expected 9.0" in message
    assert "First wrong index (0, 1)" in message
    assert "sample: capped(np.array([[0.0, 6.0, 1.0], [9.0, 7.0, 2.0]], 'float32'))" in message
    assert "smallest failing input: capped(np.array([[6.0]], 'float32'))" in message
    with pytest.raises(CheckError) as again:
        eval(re.search("to repeat: (.*)", message)[1])
    assert str(again.value) == message


def test_an_exception_in_the_reference_names_the_sample():
    message = failure_of(OpSpec(capped, lambda x: x[2], [np.float32([1, 2])]))
    assert "calling the reference: IndexError" in message and "[1.0, 2.0]" in message


BOXES, INFO = np.ones((3, 4), "float32"), np.ones((1, 3), "float32")


def with_errors(*errors):
    given = [{"boxes": BOXES, "im_info": INFO}]
    return OpSpec(tvm_ext.ops.box_clip, lambda **_: BOXES * 0, given, errors=errors)


def test_an_expected_error_may_come_from_the_compute_or_from_its_kernel():
    early, late = (
        ((BOXES[:, :3], INFO), ValueError),
        ((BOXES, INFO, np.array([0, 2])), "lod must end"),
    )
    for only in ("error-1", "error-2"):
        check_op(with_errors(early, late), only=only)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (((BOXES, INFO), ValueError), "raises nothing"),
        (((BOXES[:, :3], INFO), KeyError), "should raise KeyError"),
        (((BOXES[:, :3], INFO), ValueError, "other words"), "other words"),
    ],
)
def test_a_missing_or_different_error_fails(error, message):
    assert message in failure_of(with_errors(error), only="error-1")
