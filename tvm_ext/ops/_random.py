"""Random numbers. Each is a hash of its place and of a key, so that threads need share no state."""

import os
import random

import tvm_ffi
from tvm import te, tirx

from .._tirkit import Extent, int64
from ._arguments import Arguments

NEXT_KEY = "tvm_ext.next_random_key"
KEY_BITS = 40  # a key travels as an extent
_LOW = 2**32 - 1
_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B))  # the constants of Chris Wellons's lowbias32

# Both start from the system's entropy. The second gives each forked child its seed, so that a fork
# does not change what the parent draws.
_keys, _children = random.Random(), random.Random()


def seed(number: int) -> None:
    """Restart the generator that random operators without a seed of their own draw from.

    Until this is called, each process draws different numbers. A forked child never draws its
    parent's or its siblings', but a seed makes its numbers repeat from run to run too.
    """
    number = Arguments("seed").integer("number", number, 0, 2**64 - 1)
    _keys.seed(number)
    _children.seed(number + 2**64)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        after_in_child=lambda: seed(_children.getrandbits(64)),
        after_in_parent=lambda: _children.getrandbits(64),
    )


def next_key(_site: tvm_ffi.Shape) -> tvm_ffi.Shape:
    """`_site` differs from call to call of a program, so that TVM merges no two of them."""
    return tvm_ffi.Shape((_keys.getrandbits(KEY_BITS),))


def _word(number: int) -> tirx.Expr:
    return tirx.const(number, "uint64")


def _mixed(bits: tirx.Expr) -> tirx.Expr:
    """A hash of the low 32 bits. In 64 bits nothing overflows, as TVM takes for granted."""
    bits &= _word(_LOW)
    for shift, factor in _ROUNDS:
        bits = (bits ^ (bits >> _word(shift))) * _word(factor) & _word(_LOW)
    return bits ^ (bits >> _word(16))


def _hashed(number: tirx.Expr, first: tirx.Expr, second: tirx.Expr) -> tirx.Expr:
    bits = int64(number).astype("uint64")
    return _mixed(_mixed(bits ^ first) + second + (bits >> _word(32)))


def random_words(key: Extent) -> te.Tensor:
    """What `random_fractions` starts from."""
    return te.compute(
        [4],
        lambda j: _hashed(int64(key), _word(_LOW), j.astype("uint64") << _word(8)),
        name="random_words",
    )


def random_fractions(words: te.Tensor, count: Extent, dtype: str) -> te.Tensor:
    """`count` numbers, uniform on `[0, 1)`, in float32 or float64."""

    def fraction(i: tirx.Var) -> tirx.Expr:
        bits, digits = _hashed(i, words(0), words(1)) >> _word(8), 24
        if dtype == "float64":
            bits, digits = bits << _word(29) | _hashed(i, words(2), words(3)) >> _word(3), 53
        return bits.astype("int64").astype(dtype) * tirx.const(2.0**-digits, dtype)

    return te.compute([int64(count)], fraction, name="random")
