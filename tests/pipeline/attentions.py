"""Attention, in the forms that importers give it."""

import math

from tvm import relax

from tests.pipeline.drawing import shape
from tests.pipeline.networks import nn, op


def number(value):
    return relax.const(value, "float32")


def linear(x, w, outputs):
    inputs = int(shape(x)[-1])
    return op.matmul(x, w(inputs, outputs) * number(inputs**-0.5)) + w(outputs)


def heads_apart(x, w, heads, width):
    batch, length, _ = shape(x)
    parts = (linear(x, w, heads * width) for _ in range(3))
    return [
        op.permute_dims(op.reshape(y, [batch, length, heads, width]), [0, 2, 1, 3]) for y in parts
    ]


def heads_stacked(x, w, heads, width):
    batch, length, _ = shape(x)
    y = op.reshape(linear(x, w, 3 * heads * width), [batch, length, 3, heads, width])
    y = relax.BlockBuilder.current().emit(op.permute_dims(y, [2, 0, 3, 1, 4]))
    return [op.take(y, relax.const(i, "int64"), 0) for i in range(3)]


def heads_split(x, w, heads, width):
    batch, length, _ = shape(x)
    parts = relax.BlockBuilder.current().emit(op.split(linear(x, w, 3 * heads * width), 3, 2))
    return [
        op.permute_dims(op.reshape(parts[i], [batch, length, heads, width]), [0, 2, 1, 3])
        for i in range(3)
    ]


def heads_sharing_keys(x, w, heads, width):
    return [heads_apart(x, w, heads, width)[0], *heads_apart(x, w, 1, width)[1:]]


def by_key(x, scores):
    return scores + op.expand_dims(op.take(x, relax.const(0, "int64"), 2), [1, 2])


def by_pair(x, scores):
    return op.expand_dims(op.matmul(x, op.permute_dims(x, [0, 2, 1])), 1) * number(0.1) + scores


def causal(x, scores):
    length = shape(x)[1]
    return op.where(op.tril(op.ones([length, length], "bool")), scores, number(-math.inf))


def clamped(x, scores):
    return op.maximum(by_key(x, scores), number(-1)) / number(3)


PROJECTIONS = [heads_apart, heads_stacked, heads_split, heads_sharing_keys]
MASKS = [lambda _, scores: scores, by_key, by_pair, causal, clamped]


def attention(project, mask, heads, width):
    def body(x, w):
        q, k, v = project(x, w, heads, width)
        scores = op.matmul(q * number(width**-0.5), op.permute_dims(k, [0, 1, 3, 2]))
        y = op.permute_dims(op.matmul(nn.softmax(mask(x, scores)), v), [0, 2, 1, 3])
        return linear(op.reshape(y, [*shape(x)[:2], heads * width]), w, 8)

    return body
