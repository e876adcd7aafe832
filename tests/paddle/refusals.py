import contextlib

import pytest

import tvm_ext


@contextlib.contextmanager
def refused(builtin, pattern):
    """Expect one line that matches `pattern`, in an error that is both ours and `builtin`."""
    with pytest.raises(builtin, match=pattern) as caught:
        yield
    assert isinstance(caught.value, tvm_ext.Error)
    assert "\n" not in str(caught.value)
