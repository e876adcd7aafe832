"""What the draws of PyTorch's operators choose from."""

import math

import torch

from tests.paddle.choices import Draw as PaddleDraw

FLOATS = ("float32", "float32", "float64", "float16")
INTEGERS = ("int64", "int32", "int8", "uint8")
DTYPES = (*FLOATS, *FLOATS, *INTEGERS, "bool")
EXTREMES = (math.nan, math.inf, -math.inf, -0.0)


class Draw(PaddleDraw):
    """The random choices for one call. Its tensors have one dtype, unless told otherwise."""

    def __init__(self, seed):
        super().__init__(seed)
        self.kind, self.has_extremes = self.choice(DTYPES), self.flag(0.25)

    def x(self, shape=None, dtype=None, low=-4, high=4):
        dtype = dtype or self.kind
        low = max(low, 0) if dtype == "uint8" else low
        return torch.from_numpy(
            self.values(self.shape() if shape is None else shape, dtype, low, high)
        )

    def wild(self, shape=None, dtype=None, extremes=EXTREMES):
        """As `x`, but now and then with NaN and infinities."""
        x = self.x(shape, dtype)
        for value in extremes if self.has_extremes and x.is_floating_point() and x.numel() else ():
            x.view(-1)[self.randrange(x.numel())] = value
        return x

    def distinct(self, shape):
        """With no ties, where PyTorch does not say which of two it names."""
        count = math.prod(shape)
        x = torch.tensor(
            self.sample(range(min(count, 120)), min(count, 120)) if count <= 120 else []
        )
        return x.reshape(shape).to(getattr(torch, self.kind))

    def index(self, shape, size, from_end=False):
        return torch.from_numpy(self._arrays.integers(-size * from_end, size, shape))

    def any_number(self):
        return self.choice([self.number(), self.number(), self.randint(0, 4), self.randint(-3, 3)])

    def maybe(self, value):
        return value if self.flag(0.6) else None

    def dtype(self):
        return getattr(torch, self.choice(DTYPES))

    def on_axis(self, least=0, make=None):
        """A tensor, and one of its axes."""
        x = (make or self.wild)(self.shape(least, 3))
        return x, self.axis(x.dim())

    def images(self, count, channels=None, low=4, high=8, is_batch=True):
        batch = [self.randint(1, 2)] * is_batch
        return self.x([*batch, channels or self.randint(1, 3), *self.ints(count, low, high)])
