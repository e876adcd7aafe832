"""A warm call of a `jit` function equals a fresh one after the state that it reads has changed."""

import dataclasses
import functools
import sys

import numpy as np
import pytest
from tvm import te

from tests.helpers import assert_same_bits
from tvm_ext import jit
from tvm_ext.runtime import _jit, _state

X = np.float32([1, 2])
SCALE = 2.0


class Settings:
    scale = 2.0

    def __call__(self, x):
        return x * self.scale


class Slotted:
    __slots__ = ("scale",)


@dataclasses.dataclass(frozen=True)
class Frozen:
    inner: object


def helper(x):
    return te.compute(x.shape, lambda i: x[i] * SCALE)


def set_global(value):
    setattr(sys.modules[__name__], "SCALE", value)  # noqa: B010


# Each gives a function, its arguments after X, and a setter for the factor by which it scales X.


def cell():
    scale = None

    def change(value):
        nonlocal scale
        scale = value

    return lambda x: x * scale, (), change


def default():
    def function(x, scale=None):
        return x * scale

    return function, (), lambda value: setattr(function, "__defaults__", (value,))


def keyword_default():
    def function(x, *, scale=None):
        return x * scale

    return function, (), lambda value: function.__kwdefaults__.update(scale=value)


def attribute(owner):
    return lambda x, s: x * s.scale, (owner,), functools.partial(setattr, owner, "scale")


def class_attribute():
    kind = type("Kind", (), {"scale": None})
    return lambda x, s: x * s.scale, (kind(),), functools.partial(setattr, kind, "scale")


def list_attribute():
    (owner := Settings()).scales = [None]
    return lambda x, s: x * s.scales[0], (owner,), functools.partial(owner.scales.__setitem__, 0)


def carried(make):
    return make(owner := Settings()), (), functools.partial(setattr, owner, "scale")


CASES = {
    "cell": cell,
    "global in a lambda": lambda: (helper, (), set_global),
    "global of a helper": lambda: (lambda x: helper(x), (), set_global),
    "decorated": lambda: (te.tag_scope("tag")(helper), (), set_global),
    "function as an argument": lambda: (lambda x, f: f(x), (helper,), set_global),
    "default": default,
    "keyword default": keyword_default,
    "attribute": lambda: attribute(Settings()),
    "slot": lambda: attribute(Slotted()),
    "class as an argument": lambda: attribute(type("Kind", (), {"scale": None})),
    "class attribute": class_attribute,
    "list attribute": list_attribute,
    "callable object": lambda: carried(lambda s: s),
    "method": lambda: carried(lambda s: s.__call__),
    "partial": lambda: carried(lambda s: functools.partial(Settings.__call__, s)),
    "attribute of a default": lambda: carried(lambda s: lambda x, s=s: x * s.scale),
}


@pytest.fixture
def compiles(monkeypatch):
    made, build = [], _jit.build
    monkeypatch.setattr(_jit, "build", lambda *a, **k: made.append(1) or build(*a, **k))
    return made


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_seen_and_a_known_state_costs_no_compile(name, compiles):
    function, arguments, change = CASES[name]()
    jitted = jit(function)
    for text in ("2", "2", "3", "2", "3"):
        change(scale := float(text))  # a new object each time
        assert_same_bits(jitted(X, *arguments), X * scale)
    assert len(compiles) == 2


def test_a_symbolic_kernel_is_not_used_after_a_change():
    function, _, change = cell()
    jitted = jit(function)
    for scale, sizes in ((2.0, range(2, 8)), (3.0, (7, 8))):
        change(scale)
        assert [jitted(np.ones(n))[0] for n in sizes] == [scale] * len(sizes)


def test_equal_objects_share_a_kernel_only_if_their_bits_are_equal(compiles):
    jitted = jit(lambda x, s: te.compute(x.shape, lambda i: te.const(s.inner.inner, "float32")))
    for value in (0.0, -0.0, 0.0, -0.0):
        assert_same_bits(jitted(X, Frozen(Frozen(value))), np.full(2, value, "float32"))
    assert len(compiles) == 2


def test_what_the_function_changes_itself_costs_no_trace():
    traces = 0

    def function(x):
        nonlocal traces
        traces += 1
        return x + x

    jitted = jit(function)
    for x in (X, X[:1], X, X[:1]):
        assert_same_bits(jitted(x), x + x)
    assert traces == 2


def test_cycles_and_cells_without_a_value_are_harmless():
    def function(x, s, again=False):
        return function(later, s) if again else x * s.scale

    owner = Settings()
    owner.cycle = [owner]
    owner.cycle.append(owner.cycle)
    assert_same_bits(jit(function)(X, owner), X * 2)
    later = None


def test_a_change_by_another_thread_before_the_trace_spoils_no_state():
    function, _, change = cell()
    state = _state.FunctionState(function)
    change(2.0)
    token = state.token()
    change(3.0)
    with state.tracing(token):
        assert state.token() is not token
    change(2.0)
    assert state.token() is not token
