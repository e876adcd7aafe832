"""A faulty operator, and what the kit says of one."""

import pytest
from tvm import te, tirx

from tvm_ext.testing import CheckError, check_op


def capped(x):
    return te.compute(x.shape, lambda *i: tirx.Select(x[i] > 5, 5.0, x[i]))


def failure_of(spec, **options):
    with pytest.raises(CheckError) as caught:
        check_op(spec, **options)
    return str(caught.value)
