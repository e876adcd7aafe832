"""Stock TE programs of every kind that the generic rules must take, with NumPy's answers."""

import numpy as np
from tvm import te, topi


def _scan(x):
    return topi.cumsum(x, axis=1)


def _offset_sum(x):
    k = te.reduce_axis((1, x.shape[1]))
    return te.compute(x.shape[:1], lambda i: te.sum(x[i, k], axis=k))


def _softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def _first_row(x):
    return te.compute(x.shape[1:], lambda j: x[0, j])


def _index(x):
    return te.compute(x.shape, lambda i, j: x[i, j] + (i * 3 + j % 5).astype("float32"))


# Each takes one float32 matrix.
PROGRAMS = {
    "chain": (lambda x: topi.nn.relu(x * 2 + 1), lambda x: np.maximum(x * 2 + 1, 0)),
    "libm": (topi.exp, np.exp),
    "to_bool": (lambda x: topi.greater(x, 0.0), lambda x: x > 0),
    "to_int8": (lambda x: topi.cast(x * 9, "int8"), lambda x: (x * 9).astype("int8")),
    "index": (
        _index,
        lambda x: x + np.float32(np.arange(len(x))[:, None] * 3 + np.arange(x.shape[1]) % 5),
    ),
    "broadcast": (lambda x: x + _first_row(x), lambda x: x + x[0]),
    "transpose": (lambda x: topi.transpose(x + 1), lambda x: (x + 1).T),
    "flip": (lambda x: topi.flip(x * 2, 1), lambda x: x[:, ::-1] * 2),
    "flatten": (lambda x: topi.reshape(x * 2, [x.shape[0] * x.shape[1]]), lambda x: x.ravel() * 2),
    "pad": (lambda x: topi.nn.pad(x + 1, [1, 2]), lambda x: np.pad(x + 1, [(1, 1), (2, 2)])),
    "concatenate": (lambda x: topi.concatenate([x, x * 2], 1), lambda x: np.hstack([x, x * 2])),
    "row_sum": (lambda x: topi.sum(x, 1), lambda x: x.sum(1)),
    "column_sum": (lambda x: topi.sum(x, 0), lambda x: x.sum(0)),
    "total": (topi.sum, np.sum),
    "row_max": (lambda x: topi.max(x - 9, 1), lambda x: (x - 9).max(1)),
    "row_product": (lambda x: topi.prod(x / 64 + 1, 1), lambda x: (x / 64 + 1).prod(1)),
    "offset_sum": (_offset_sum, lambda x: x[:, 1:].sum(1)),
    "any": (lambda x: topi.any(topi.greater(x, 2.0), 1), lambda x: (x > 2).any(1)),
    "argmax": (lambda x: topi.argmax(x, 1).astype("int32"), lambda x: x.argmax(1).astype("int32")),
    "softmax": (topi.nn.softmax, _softmax),
    "gram": (
        lambda x: topi.nn.relu(topi.matmul(x, x, transp_a=True)),
        lambda x: np.maximum(x.T @ x, 0),
    ),
    "dense": (lambda x: topi.matmul(x, x, transp_b=True) + 1, lambda x: x @ x.T + 1),
    "extern": (lambda x: _scan(x + 1) * 2, lambda x: (x + 1).cumsum(1) * 2),
}
