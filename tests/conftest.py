import os

import pytest

from tests.helpers import paddle_python

# The test processes share the cores, so TVM's idle threads must neither spin nor be pinned.
os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "0")
os.environ.setdefault("TVM_BIND_THREADS", "0")


@pytest.fixture(scope="session")
def paddle2_python():
    """Paddle 2 alone has all of our operators."""
    return paddle_python(2)
