import pytest

from tests.helpers import paddle_python


@pytest.fixture(scope="session")
def paddle2_python():
    """Paddle 2 alone has all of our operators."""
    return paddle_python(2)
