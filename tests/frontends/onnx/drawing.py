"""Draws of one ONNX node, held to ONNX Runtime, or to ONNX's evaluator where that has no kernel.

A draw is a function of a `Draw` that gives a `Case`. Seed 0 leaves out all that is optional, and
seed 1 gives all of it. With an odd seed the named sizes are dynamic, and the model runs at two.
"""

import random
import warnings
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from tvm_ext import compile_model

NARROW = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *NARROW)
SIGNED = ("int64", "int32", "int8", "int16")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
NUMBERS = (*FLOATS, *INTEGERS)
WIDE = (*FLOATS, "int64", "int32")
ANY = ("float32", "int64", "bool", "float16", "uint8", "float64")
TOLERANCE = {"float64": 1e-6, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
OPSET = 23
DRAWS = {}


class Size(int):
    """An extent that is dynamic in some draws."""

    name: str


class Value(NamedTuple):
    array: np.ndarray
    dims: Any = None  # of an input. A value without them is an initializer


class Case(NamedTuple):
    inputs: list  # each a `Value`, a list of them for a sequence, the name of a value, or None
    attributes: dict = {}  # noqa: RUF012
    outputs: int = 1
    opset: int = OPSET
    before: tuple = ()  # nodes that compute named inputs from `extra`
    after: tuple = ()  # nodes that make the outputs "z0" and so on from "y0" and so on
    extra: dict = {}  # noqa: RUF012
    judge: str = "runtime"  # or "evaluator", or "moments" for random numbers


def draws(names, dtypes=("float32",), count=4):
    """Enter a draw for each operator in `names`. It is run for `count` seeds, and each dtype."""

    def enter(function):
        for name in names.split():
            DRAWS[name] = function, dtypes, max(count, len(dtypes) + 1)
        return function

    return enter


def code_of(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Draw:
    def __init__(self, name, seed, run=0, for_judge=False):
        dtypes = DRAWS[name][1]
        self.name, self.seed, self.is_dynamic = name, seed, seed % 2 == 1
        self.rounded = dtypes[max(seed - 1, 0) % len(dtypes)]
        self.dtype = "float32" if for_judge and self.rounded in NARROW else self.rounded
        self.for_judge = for_judge
        self._choices, self._run = random.Random(f"{name} {seed}"), run

    def choice(self, *items):
        return self._choices.choice(items)

    def integer(self, low, high):
        return self._choices.randint(low, high)

    def turn(self, *items):
        """Each of `items` for some seed."""
        return items[self.seed % len(items)]

    def optional(self, value):
        is_given = self._choices.random() < 0.7
        return value if self.seed == 1 or (self.seed and is_given) else None

    def some(self, **attributes):
        return {name: x for name, x in attributes.items() if self.optional(True)}

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank, count):
        return [a - rank * self.choice(0, 1) for a in self._choices.sample(range(rank), count)]

    def size(self, name, least=1):
        size = Size(least + random.Random(f"{name} {self.seed} {self._run}").randrange(4))
        size.name = name
        return size

    def shape(self, rank, least=1):
        return [self.size(f"n{axis}", least) for axis in range(rank)]

    def _values(self, shape, dtype, low, high, is_constant):
        key = [self._choices.getrandbits(32), 0 if is_constant else self._run]
        rng, own = np.random.default_rng(key), dtype or self.dtype
        if "float" in own:
            values = rng.uniform(-3 if low is None else low, 3 if high is None else high, shape)
            return np.asarray(values).astype(dtype or self.rounded).astype(own)
        if own == "bool":
            return np.asarray(rng.random(shape) < 0.5)
        low = -9 * own.startswith("i") if low is None else low
        return np.asarray(rng.integers(low, 10 if high is None else high, shape)).astype(own)

    def tensor(self, shape, low=None, high=None, dtype=None):
        return self.given(self._values(shape, dtype, low, high, False), shape)

    def weight(self, shape, low=None, high=None, dtype=None):
        return Value(self._values(shape, dtype, low, high, True))

    def given(self, array, shape=None):
        """`array` as an input."""
        dims = np.shape(array) if shape is None else shape
        names = [n.name if self.is_dynamic and isinstance(n, Size) else int(n) for n in dims]
        return Value(np.asarray(array), names)

    def operand(self, values, dtype="int64"):
        """Numbers such as axes, as an initializer or as an input."""
        items = np.array(values, object).ravel()
        array = np.array(values, dtype)
        is_input = self.choice(False, True) or any(isinstance(n, Size) for n in items)
        return self.given(array) if is_input else Value(array)


def case_of(name, seed, run=0, for_judge=False):
    return DRAWS[name][0](Draw(name, seed, run, for_judge))


def model_of(name, case):
    """The model, and its inputs by name."""
    values, nodes, names = dict(case.extra), list(case.before), []
    for number, x in enumerate(case.inputs):
        names.append(x if isinstance(x, str) else "" if x is None else f"x{number}")
        if isinstance(x, list):
            items = {f"x{number}_{i}": item for i, item in enumerate(x)}
            nodes.append(onnx.helper.make_node("SequenceConstruct", list(items), names[-1:]))
            values |= items
        elif isinstance(x, Value):
            values[names[-1]] = x
    while names and not names[-1]:
        names.pop()
    domain, _, operator = name.rpartition(".")
    outputs = [f"y{i}" for i in range(case.outputs)]
    nodes.append(onnx.helper.make_node(operator, names, outputs, domain=domain, **case.attributes))
    outputs = [x for node in case.after for x in node.output if x.startswith("z")] or outputs
    given = {key: x for key, x in values.items() if x.dims is not None}
    graph = onnx.helper.make_graph(
        [*nodes, *case.after],
        name,
        [
            onnx.helper.make_tensor_value_info(k, code_of(x.array.dtype), x.dims)
            for k, x in given.items()
        ],
        list(map(onnx.helper.make_empty_tensor_value_info, outputs)),
        [onnx.numpy_helper.from_array(x.array, k) for k, x in values.items() if k not in given],
    )
    opsets = [
        onnx.helper.make_opsetid("", case.opset),
        onnx.helper.make_opsetid("com.microsoft", 1),
    ]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model, {key: x.array for key, x in given.items()}


def _answer(name, case):
    model, inputs = model_of(name, case)
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    if case.judge != "evaluator":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            return onnxruntime.InferenceSession(model.SerializeToString(), options).run(
                None, inputs
            )
        except errors.NotImplemented:
            pass
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ReferenceEvaluator(model).run(None, inputs)


def _moments(x):
    return np.array([x.astype(float).mean(), x.astype(float).std()])


def check(name, seed):
    draw = Draw(name, seed)
    proto = model_of(name, case_of(name, seed))[0]
    model = compile_model(proto)
    inferred = onnx.shape_inference.infer_shapes(proto).graph.output
    for run in range(1 + draw.is_dynamic):
        case = case_of(name, seed, run)
        wanted = _answer(name, case_of(name, seed, run, for_judge=True))
        got = model(**model_of(name, case)[1])
        got = got if isinstance(got, tuple) else [got]
        for ours, theirs, declared in zip(got, map(np.asarray, wanted), inferred, strict=True):
            if code := declared.type.tensor_type.elem_type:
                assert code_of(ours.dtype) == code
            assert ours.shape == theirs.shape
            if case.judge == "moments":
                spread = 0.1 * _moments(theirs)[1]
                np.testing.assert_allclose(_moments(ours), _moments(theirs), 0, spread)
            elif "float" in ours.dtype.name:
                tolerance = TOLERANCE[ours.dtype.name]
                largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0).astype(float)
                rounded = theirs.astype(getattr(ml_dtypes, ours.dtype.name, ours.dtype))
                np.testing.assert_allclose(
                    ours.astype(float),
                    rounded.astype(float),
                    tolerance,
                    tolerance * min(largest, 1),
                )
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)
