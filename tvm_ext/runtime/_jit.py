"""Calling a function of tensors on arrays."""

import functools
import importlib
import itertools
import math
import pickle
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
import numpy as np
import tvm
from tvm import te
from tvm.target import Target

from .._interrupts import interruptible
from .._lock import COMPILING, TRACING
from .._log import LOG, first_line
from .._threads import sharing_cores
from .._tirkit import TargetLike, is_cpu, resolve_target, show_shape
from ..autodiff import gradients, mapped
from ..errors import Error, InvalidTypeError, InvalidValueError, UnsupportedError
from ..ops import OPERATORS
from ..records import DatabaseLike, Winners, is_database_object, open_winners
from . import _cuda
from ._agreement import agree
from ._arguments import TensorArgumentError, all_ints, describe, is_lod, lod_array
from ._arrays import DTYPE_NAMES, arrays_in, is_array, library_of, taking_numpy, to_numpy, type_of
from ._build import build
from ._closures import Body
from ._device_arrays import DeviceArray, accept, on_device
from ._devices import gpu_for
from ._floats import FLOATS, FloatHistory, Floats
from ._results import (
    aligned_empty,
    arranged,
    copy_from_device,
    from_device,
    from_host,
    places,
    writable,
    write,
)
from ._shapes import History, Pattern, Shapes
from ._state import PLAIN, float_bits
from ._trace import ArrayType, Structure, Trace, flattened, signature_of

# Bounds on the cache. Past them the oldest entry goes, and is compiled again if it is needed.
_MAX_SIGNATURES = 64
_MAX_PLANS = 128
_MAX_PATTERNS = 32  # for each signature

# A smaller call hardly ever starts threads, and cannot afford the time to ask how many it may.
_MIN_SHARED_ELEMENTS = 2048


_Call: TypeAlias = tuple[Sequence[Any], dict[str, Any]]
# Each function by its number, which is all that a graph of Dynamo's can hold of it.
FUNCTIONS: "weakref.WeakValueDictionary[int, _Jitted]" = weakref.WeakValueDictionary()
_NUMBERS = itertools.count()


class _Plan(NamedTuple):
    """How to run one call."""

    kernel: Callable[..., None]
    outputs: list[ArrayType]
    structure: Structure
    floats: Floats | None = None  # if some are inputs of the kernel, after the arrays


class _Compiled(NamedTuple):
    trace: Trace
    kernel: Callable[..., None]

    def plan(self, shapes: Shapes) -> _Plan | None:
        outputs = self.trace.output_types(shapes)
        return None if outputs is None else _Plan(self.kernel, outputs, self.trace.structure)


class _Signature:
    """What is compiled for one choice of dtypes, ranks and constants."""

    def __init__(self) -> None:
        self.symbolic: list[_Compiled] = []
        self.history = History()


class _Recorded(Exception):
    """An argument is a tensor whose use PyTorch records."""


def _insert(cache: dict[Any, Any], key: Hashable, value: Any, limit: int) -> None:
    cache[key] = value
    for oldest in list(cache)[:-limit]:
        cache.pop(oldest, None)  # another thread may have been quicker


@functools.cache
def _in_torch() -> Any:
    return importlib.import_module(f"{__package__}._torch")


def bound_call(name: str) -> Any:
    """The call that PyTorch's operator `tvm_ext::jit` knows by `name`."""
    return _in_torch().bound_of(name)


def _detached(value: Any) -> Any:
    if library_of(value) != "torch":
        return value
    if _in_torch().is_recorded(value):
        raise _Recorded
    return value.detach() if value.requires_grad else value


def _with_floats(call: _Call, floats: Iterable[Any]) -> _Call:
    new = iter(floats)
    args, kwargs = call
    args = [next(new) if type(x) in FLOATS else x for x in args]
    return args, {key: next(new) if type(x) in FLOATS else x for key, x in kwargs.items()}


class _Jitted:
    is_pullback = False

    def __init__(
        self, function: Callable[..., Any], target: Target, winners: Winners | None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self.body = function, Body(function)
        self._is_ours = any(function is entry.compute for entry in OPERATORS.values())
        self._winners = winners
        self._target = target
        signature = signature_of(function)
        parameters = signature.parameters.values() if signature else ()
        self._names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._has_own_out = any(p.name == "out" for p in parameters)
        self._plans: dict[Hashable, _Plan] = {}
        self._float_plans: dict[Hashable, tuple[_Plan, ...]] = {}
        self._float_histories: dict[Hashable, FloatHistory] = {}
        self._signatures: dict[Hashable, _Signature] = {}
        self._settled: object = None  # a state in which its closed-over arrays are no tensors
        self.number = next(_NUMBERS)
        FUNCTIONS[self.number] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return self.run(args, kwargs)
        from . import _dynamo

        return _dynamo.call(self, args, kwargs)

    def run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        out = None
        if "out" in kwargs and not self._has_own_out:
            out = (kwargs := kwargs.copy()).pop("out")
        try:
            return self._run(
                args, self.body.with_arrays(kwargs) if self.body.is_open else kwargs, out
            )
        except TensorArgumentError:
            if out is not None or arrays_in((args, kwargs)):
                raise
        except _Recorded:
            if out is not None:
                raise InvalidValueError(
                    "out cannot be given while PyTorch records the call, as it does for a tensor "
                    "that requires a gradient"
                ) from None
            return _in_torch().recorded(self, *self._call(args, self._settle(args, kwargs)))
        return self._function(*args, **kwargs)

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
        # A call on small arrays takes a few microseconds, so the common cases stay in this frame.
        key: list[Any] = [*kwargs]
        arrays: list[np.ndarray] = []
        floats: list[float] = []
        position, is_numpy = -1, True
        for value in (*args, *kwargs.values()) if kwargs else args:
            position += 1
            kind = type(value)
            if kind is not np.ndarray or not value.flags.carray or value.dtype not in DTYPE_NAMES:
                if kind in PLAIN:
                    key += kind, value
                    continue
                if kind in FLOATS:
                    key.append(kind)
                    floats.append(value)
                    continue
                name = self._name(position, len(args), key)
                listed = kind is list or kind is tuple
                if listed and is_lod(name):
                    value = lod_array(name, value)
                elif listed and all_ints(map(type, value)):
                    key += kind, tuple(value)
                    continue
                elif is_array(value):
                    value, is_numpy = self._accept(name, value), False
                else:
                    before, is_numpy = len(arrays), False
                    key.append(describe(name, value, arrays, self._accept))
                    key += [array.shape for array in arrays[before:]]
                    continue
            key += value.dtype, value.shape
            arrays.append(value)
        key.append(self.body.state.token())
        plan = self._plans.get((*map(float_bits, floats), *key) if floats else tuple(key))
        if (
            plan is None
            and (plan := self._plan(tuple(key), floats, arrays, (args, kwargs))) is None
        ):
            return self._run(args, self.body.with_arrays(kwargs), out)
        kernel, outputs, structure, _ = plan
        if out is not None:
            given = zip(places(structure, out), outputs, strict=True)
            write(kernel, arrays, [writable(*named, wanted) for named, wanted in given])
            return out
        if (
            not is_numpy
            and arrays
            and (convert := from_host(next(iter(arrays_in((args, kwargs))), None)))
        ):
            results = [aligned_empty(*wanted) for wanted in outputs]
            kernel(*arrays, *results)
            return arranged(structure, list(map(convert, results)))
        if structure == 0:
            result = np.empty(*outputs[0])
            kernel(*arrays, result)
            return result
        results = [np.empty(*wanted) for wanted in outputs]
        kernel(*arrays, *results)
        return arranged(structure, results)

    def tensors(self, /, *args: Any, **kwargs: Any) -> list[te.Tensor]:
        """The tensors of this call: a placeholder for each array, and then the results."""
        traced = self.traced(args, self._settle(args, kwargs))
        return traced.inputs + traced.outputs

    def traced(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        pattern: Pattern | None = None,
        body: Body | None = None,
    ) -> Trace:
        """The trace of a call, at the shapes of its arrays unless there is a `pattern`."""
        types: list[Any] = []
        describe("arguments", call := self._call(args, kwargs), types, self._type_of)
        pattern, body = pattern or Pattern(tuple(x.shape for x in types), set()), body or self.body
        return body.trace(call, pattern, types, body.state.token())

    @functools.cached_property
    def pullback(self) -> "_Jitted":
        """The gradients of the arrays that `needs` marks, from `heads` for those of the results."""

        def backward(needs: Sequence[bool], heads: Any, /, *args: Any, **kwargs: Any) -> Any:
            inputs: list[Any] = []
            mapped(inputs.append, (args, kwargs))
            inputs = [x for x in inputs if isinstance(x, te.Tensor)]
            outputs = flattened(self.body.function(*args, **kwargs), inputs)[0]
            return gradients(outputs, heads, list(itertools.compress(inputs, needs)))

        backward.__name__ = f"{getattr(self, '__name__', 'function')}_gradient"
        made = type(self)(backward, self._target, self._winners)
        made.body.state, made.body.is_open, made.is_pullback = (
            self.body.state,
            self.body.is_open,
            True,
        )
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        """The function goes by value if it has no name to import, and is compiled again."""
        database = self._winners.source if self._winners else None
        if is_database_object(database):
            raise UnsupportedError("a meta_schedule.Database cannot be pickled: give jit a folder")
        return _unpickled, (cloudpickle.dumps(self._function), self._target, database)

    def _settle(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The keywords, with the closed-over arrays if the function takes those for tensors."""
        with TRACING:
            state = self.body.state
            is_known = self.body.is_open or self.is_pullback or self._settled is state.token()
            if not is_known and state.arrays():
                try:
                    self.traced(args, kwargs)
                    self._settled = state.token()
                except Exception as failure:  # an array in place of a tensor may fail in any way
                    opened = Body(self._function, is_open=True)
                    try:
                        self.traced(args, opened.with_arrays(kwargs), body=opened)
                    except Exception as error:
                        raise failure from error
                    self.body = opened
                    self.__dict__.pop("pullback", None)
        return self.body.with_arrays(kwargs)

    def _name(self, position: int, positional: int, keywords: Sequence[Any]) -> str:
        if position >= positional:
            return str(keywords[position - positional])
        return self._names[position] if position < len(self._names) else f"argument {position}"

    def _named(self, args: Any, kwargs: Any) -> Iterator[tuple[str, Any]]:
        for position, value in enumerate([*args, *kwargs.values()]):
            name = self._name(position, len(args), [*kwargs])
            listed = type(value) in (list, tuple) and is_lod(name)
            yield name, lod_array(name, value) if listed else value

    def _call(self, args: Any, kwargs: Any) -> _Call:
        values = [value for _, value in self._named(args, kwargs)]
        return values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))

    def _accept(self, name: str, array: Any) -> Any:
        return to_numpy(name, _detached(array))

    def _type_of(self, name: str, array: Any) -> Any:
        return type_of(name, array)

    def _adapted(self, kernel: Callable[..., None], types: list[ArrayType]) -> Callable[..., None]:
        kernel = taking_numpy(kernel, types)
        is_small = sum(math.prod(shape) for shape, _ in types) < _MIN_SHARED_ELEMENTS
        return kernel if is_small else sharing_cores(kernel)

    def _plan(
        self, key: tuple[Any, ...], floats: list[float], arrays: list[Any], call: _Call
    ) -> _Plan | None:
        """The plan for a call that has none of its own, or None if it lacks closed-over arrays.

        `key` lacks the floats' bits, and ends with the token of the function's state. `arrays` gets
        the floats that the kernel takes.
        """
        for plan in self._float_plans.get(key, ()):
            if plan.floats is not None and (inputs := plan.floats.arrays(floats)) is not None:
                arrays += inputs
                return plan
        if self._settle(*call) is not call[1]:
            return None
        call = self._call(*call)
        if floats and self._add_plan_for_any_floats(key, floats, arrays, call):
            return self._plan(key, floats, arrays, call)
        own = (*map(float_bits, floats), *key)
        exact = functools.partial(self.body.trace, call, arrays=arrays, token=key[-1])
        return self._prepare(call, arrays, key[-1], exact, own)

    def _add_plan_for_any_floats(
        self, key: tuple[Any, ...], values: list[float], arrays: list[Any], call: _Call
    ) -> bool:
        """Make a plan whose kernel takes the floats that have changed, if the function allows."""
        token, shapes = key[-1], tuple(array.shape for array in arrays)
        kinds = self._kinds(_with_floats(call, map(type, values)), token)
        history = self._float_histories.get(kinds) or FloatHistory()
        _insert(self._float_histories, kinds, history, _MAX_SIGNATURES)
        if not (varying := history.varying(values)) or self._is_ours:
            return False
        # A Python float keeps its digits beside a float64, and is a float32 beside any other.
        dtypes = {DTYPE_NAMES[x.dtype] for x in arrays if "float" in DTYPE_NAMES[x.dtype]}
        dtype, made = "float64" if dtypes == {"float64"} else "float32", dict[bool, Floats]()

        def traced(pattern: Pattern) -> Trace:
            floats = made[pattern.is_exact] = Floats(values, varying, dtype)
            own = self.body.trace(_with_floats(call, floats.stand_ins), pattern, arrays, token)
            return own._replace(inputs=own.inputs + floats.inputs)

        constant = self.body.trace(call, Pattern(shapes, set()), arrays, token)._replace(calls=[])
        try:
            general = traced(constant.pattern)
            outputs = made[True].as_constants(general.outputs)
        except Exception as error:  # a function that needs a number may fail in any way
            LOG.info("%r keeps its floats constant: %s", self._function, first_line(error))
            return False
        general = general._replace(
            inputs=general.inputs[: len(arrays)], outputs=outputs or [], calls=[]
        )
        if (
            outputs is None
            or general.structure != constant.structure
            or not agree(general, constant, shapes)
        ):
            LOG.info("%r keeps its floats constant at %s", self._function, values)
            return False
        marks = [(type(x), "varies") if n in varying else x for n, x in enumerate(values)]
        plan = self._prepare(_with_floats(call, marks), arrays, token, traced)
        plan = plan._replace(floats=made[True])
        _insert(
            self._float_plans,
            key,
            (plan, *self._float_plans.get(key, ()))[:_MAX_PATTERNS],
            _MAX_PLANS,
        )
        return True

    def _kinds(self, call: _Call, token: object) -> Hashable:
        return token, describe("arguments", call, [], self._type_of)

    def _prepare(
        self,
        call: _Call,
        arrays: list[Any],
        token: object,
        traced: Callable[[Pattern], Trace],
        key: Hashable = None,
    ) -> _Plan:
        """The plan for what `traced` gives. It is kept under `key`, if there is one."""
        kinds, shapes = self._kinds(call, token), tuple(array.shape for array in arrays)
        if self._winners and self._winners.takes(shapes):
            kinds = kinds, shapes  # a signature of its own, so that no symbolic kernel serves it
        exact = functools.cache(lambda: traced(Pattern(shapes, set())))
        # A new size of a symbolic kernel need not wait for what another thread is compiling.
        if (plan := self._symbolic_plan(kinds, shapes, exact)) is not None:
            return self._remember(key, plan, arrays)
        with COMPILING, interruptible():
            if (plan := self._plans.get(key)) is not None:  # another thread has just made it
                return plan
            signature = self._signatures.get(kinds) or _Signature()
            plan = self._symbolic_plan(kinds, shapes, exact)
            plan = plan or self._compile(signature, exact(), shapes, traced)
            _insert(self._signatures, kinds, signature, _MAX_SIGNATURES)
            return self._remember(key, plan, arrays)

    def _symbolic_plan(
        self, kinds: Hashable, shapes: Shapes, exact: Callable[[], Trace]
    ) -> _Plan | None:
        """Only one of our operators, called as it is, need not be traced again."""
        signature = self._signatures.get(kinds)
        for compiled in tuple(signature.symbolic) if signature else ():
            plan = compiled.plan(shapes)
            if plan is not None and (self._is_ours or agree(compiled.trace, exact(), shapes)):
                return plan if self._is_ours else plan._replace(structure=exact().structure)
        return None

    def _remember(self, key: Hashable, plan: _Plan, arrays: list[Any]) -> _Plan:
        types = [(array.shape, array.dtype) for array in arrays] + plan.outputs
        plan = plan._replace(kernel=self._adapted(plan.kernel, types))
        if key is not None:
            _insert(self._plans, key, plan, _MAX_PLANS)
        return plan

    def _compile(
        self,
        signature: _Signature,
        exact: Trace,
        shapes: Shapes,
        trace_at: Callable[[Pattern], Trace],
    ) -> _Plan:
        outputs = exact.output_types(shapes)
        if outputs is None:
            found = ", ".join(show_shape(output.shape) for output in exact.outputs)
            raise UnsupportedError(f"function must return tensors of known shapes, not {found}")
        signature.history.record(shapes)
        pattern = signature.history.pattern(shapes)
        general = None if pattern.is_exact else self._generalized(trace_at, pattern, exact, shapes)
        if general is None:
            return _Plan(self._build(exact), outputs, exact.structure)
        signature.symbolic.append(general)
        del signature.symbolic[:-_MAX_PATTERNS]
        return _Plan(general.kernel, outputs, exact.structure)

    def _generalized(
        self, trace_at: Callable[[Pattern], Trace], pattern: Pattern, exact: Trace, shapes: Shapes
    ) -> _Compiled | None:
        """A kernel for every shape that fits `pattern`, if the function allows one."""
        try:
            traced = trace_at(pattern)
        except Exception as error:  # a function that needs static shapes may fail in any way
            LOG.info("%r stays static: on symbolic shapes, %s", self._function, first_line(error))
            return None
        if not agree(traced, exact, shapes):
            LOG.info("%r stays static at %s: its symbolic form differs", self._function, shapes)
            return None
        try:
            return _Compiled(traced, self._build(traced))
        except (RuntimeError, TypeError, ValueError) as error:
            cause = first_line(error)
            LOG.warning("%r stays static, as no symbolic kernel builds: %s", self._function, cause)
            return None

    def _build(self, traced: Trace) -> Callable[..., None]:
        database = self._winners.source if self._winners else None
        try:
            built = build(traced.inputs + traced.outputs, self._target, database=database)
        except Error as error:
            raise type(error)(f"{getattr(self, '__name__', 'function')}: {error}") from error
        return built.jit()["main"]


class _JittedForGpu(_Jitted):
    def __init__(
        self, function: Callable[..., Any], target: Target, winners: Winners | None
    ) -> None:
        super().__init__(function, target, winners)
        _cuda.first_gpu()

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
        given = [_detached(array) for array in arrays_in((args, kwargs, out))]
        with gpu_for(given) as device:
            return self._run_on(device, args, kwargs, out)

    def _run_on(self, device: tvm.runtime.Device, args: Any, kwargs: Any, out: Any) -> Any:
        arrays: list[Any] = []
        floats = [x for x in (*args, *kwargs.values()) if type(x) in FLOATS]
        named = self._named(*_with_floats((args, kwargs), map(type, floats)))
        kinds = [describe(*pair, arrays, self._accept) for pair in named]
        key = (*kwargs, *kinds, *(array.shape for array in arrays), self.body.state.token())
        plan = self._plans.get((*map(float_bits, floats), *key))
        if plan is None and (plan := self._plan(key, floats, arrays, (args, kwargs))) is None:
            return self._run(args, self.body.with_arrays(kwargs), out)
        inputs = [on_device(device, array) for array in arrays]
        results = [
            tvm.runtime.empty(shape, DTYPE_NAMES[dtype], device) for shape, dtype in plan.outputs
        ]
        plan.kernel(*inputs, *results)
        if out is not None:
            for given in zip(places(plan.structure, out), plan.outputs, results, strict=True):
                copy_from_device(device, *given)
        # TVM's tensors do not tell a consumer's stream to wait, and the inputs may be freed next.
        device.sync()
        if out is not None:
            return out
        first = next(iter(arrays_in((args, kwargs))), None)
        if any(isinstance(array, DeviceArray) for array in arrays):
            return arranged(plan.structure, [from_device(first, result) for result in results])
        convert = from_host(first) or (lambda array: array)
        return arranged(plan.structure, [convert(result.numpy()) for result in results])

    def _accept(self, name: str, array: Any) -> Any:
        with gpu_for([array := _detached(array)]) as device:
            return accept(device, name, array)

    def _type_of(self, name: str, array: Any) -> Any:
        return type_of(name, array) if library_of(array) == "torch" else self._accept(name, array)

    def _adapted(self, kernel: Callable[..., None], types: list[ArrayType]) -> Callable[..., None]:
        return kernel


def _unpickled(function: bytes, target: Target, database: DatabaseLike | None) -> Any:
    return jit(pickle.loads(function), target, database=database)


def jit(
    function: Callable[..., Any],
    target: TargetLike = "llvm",
    *,
    database: DatabaseLike | None = None,
) -> Any:
    """Turn a function of `te.Tensor`s into a compiled function of arrays.

    Array arguments (NumPy's, or any DLPack producer's) become tensors, as do the arrays that the
    function closes over, and a `lod` may be a list. The other arguments are compile-time constants,
    compared by type and bits, though a float that keeps changing becomes an input of the kernel.
    The result is a new array of the first array's library, or a tuple or dict of them. With `out=`
    it is written to the arrays given, which may be inputs. On tensors that require a gradient the
    call takes part in PyTorch's autograd. Called on `te.Tensor`s, it is `function` itself, and
    `tensors(...)` gives the `te.Tensor`s of a call.

    A call compiles anew after a change to a variable of the function's closure, a global that it
    names, a default, or an attribute of an argument. Deeper state is read when it is traced.

    The first three shapes get a kernel each. After that the axes that varied become symbolic, if
    `function` allows it, and one kernel serves every size at which `function`, traced again, is the
    same program. Shapes that have a winner in the folder `database` always get their own, and
    with a `meta_schedule.Database` all do. The result can be pickled, and compiles again where
    it is unpickled.

    With `target="cuda"`, NumPy arrays are copied to the current GPU and back. An array that is on
    a GPU is not copied: the call runs there, and the results stay there. `SetupError` says
    if the GPU or nvcc is missing.
    """
    if not callable(function):
        raise InvalidTypeError(f"function must be callable, not {type(function).__name__}")
    resolved = resolve_target(target)
    if not is_cpu(resolved) and resolved.kind.name != "cuda":
        raise UnsupportedError(f"target must be llvm or cuda for jit, not {resolved.kind.name}")
    winners = open_winners(database)
    return (_Jitted if is_cpu(resolved) else _JittedForGpu)(function, resolved, winners)
