"""Calling a function of tensors on arrays."""

import functools
import math
import pickle
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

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
from ..errors import Error, InvalidTypeError, UnsupportedError
from ..ops import OPERATORS
from ..records import DatabaseLike, Winners, is_database_object, open_winners
from . import _cuda
from ._agreement import agree
from ._arguments import all_ints, describe, is_lod, lod_array
from ._arrays import DTYPE_NAMES, is_array, taking_numpy, to_numpy
from ._build import build
from ._device_arrays import DeviceArray, accept, on_device
from ._devices import gpu_for
from ._shapes import History, Pattern, Shapes
from ._state import PLAIN, FunctionState, float_bits
from ._trace import ArrayType, Trace, signature_of, trace

# Bounds on the cache. Past them the oldest entry goes, and is compiled again if it is needed.
_MAX_SIGNATURES = 64
_MAX_PLANS = 128
_MAX_PATTERNS = 32  # for each signature

# A smaller call hardly ever starts threads, and cannot afford the time to ask how many it may.
_MIN_SHARED_ELEMENTS = 2048


class _Plan(NamedTuple):
    """How to run one call."""

    kernel: Callable[..., None]
    outputs: list[ArrayType]
    several: bool


class _Compiled(NamedTuple):
    trace: Trace
    kernel: Callable[..., None]

    def plan(self, shapes: Shapes) -> _Plan | None:
        outputs = self.trace.output_types(shapes)
        return None if outputs is None else _Plan(self.kernel, outputs, self.trace.several)


class _Signature:
    """What is compiled for one choice of dtypes, ranks and constants."""

    def __init__(self) -> None:
        self.symbolic: list[_Compiled] = []
        self.history = History()


def _insert(cache: dict[Any, Any], key: Hashable, value: Any, limit: int) -> None:
    cache[key] = value
    for oldest in list(cache)[:-limit]:
        cache.pop(oldest, None)  # another thread may have been quicker


class _Jitted:
    def __init__(
        self, function: Callable[..., Any], target: Target, winners: Winners | None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._state = function, FunctionState(function)
        self._is_ours = any(function is entry.compute for entry in OPERATORS.values())
        self._winners = winners
        self._target = target
        signature = signature_of(function)
        parameters = signature.parameters.values() if signature else ()
        self._names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._plans: dict[Hashable, _Plan] = {}
        self._signatures: dict[Hashable, _Signature] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # A call on small arrays takes a few microseconds, so the common cases stay in this frame.
        key: list[Any] = [*kwargs]
        arrays: list[np.ndarray] = []
        position = -1
        for value in (*args, *kwargs.values()) if kwargs else args:
            position += 1
            kind = type(value)
            if kind is not np.ndarray or not value.flags.carray or value.dtype not in DTYPE_NAMES:
                if kind in PLAIN:
                    key += kind, value
                    continue
                if kind is float:
                    key += kind, float_bits(value)
                    continue
                name = self._name(position, len(args), key)
                listed = kind is list or kind is tuple
                if listed and is_lod(name):
                    value = lod_array(name, value)
                elif listed and all_ints(map(type, value)):
                    key += kind, tuple(value)
                    continue
                elif is_array(value):
                    value = to_numpy(name, value)
                else:
                    before = len(arrays)
                    key.append(describe(name, value, arrays))
                    key += [array.shape for array in arrays[before:]]
                    continue
            key += value.dtype, value.shape
            arrays.append(value)
        key.append(self._state.token())
        plan = self._plans.get(tuple(key)) or self._prepare(tuple(key), arrays, args, kwargs)
        kernel, outputs, several = plan
        if several:
            results = tuple([np.empty(shape, dtype) for shape, dtype in outputs])
            kernel(*arrays, *results)
            return results
        result = np.empty(*outputs[0])
        kernel(*arrays, result)
        return result

    def tensors(self, /, *args: Any, **kwargs: Any) -> list[te.Tensor]:
        """The tensors of this call: a placeholder for each array, and then the results."""
        arrays: list[Any] = []
        call = self._call(args, kwargs)
        describe("arguments", call, arrays, self._accept)
        pattern = Pattern(tuple(array.shape for array in arrays), set())
        with TRACING, self._state.tracing(self._state.token()):
            traced = trace(self._function, *call, pattern, [DTYPE_NAMES[x.dtype] for x in arrays])
        return traced.inputs + traced.outputs

    def __reduce__(self) -> tuple[Any, ...]:
        """The function goes by value if it has no name to import, and is compiled again."""
        database = self._winners.source if self._winners else None
        if is_database_object(database):
            raise UnsupportedError("a meta_schedule.Database cannot be pickled: give jit a folder")
        return _unpickled, (cloudpickle.dumps(self._function), self._target, database)

    def _name(self, position: int, positional: int, keywords: Sequence[Any]) -> str:
        if position >= positional:
            return str(keywords[position - positional])
        return self._names[position] if position < len(self._names) else f"argument {position}"

    def _named(self, args: Any, kwargs: Any) -> Iterator[tuple[str, Any]]:
        for position, value in enumerate([*args, *kwargs.values()]):
            name = self._name(position, len(args), [*kwargs])
            listed = type(value) in (list, tuple) and is_lod(name)
            yield name, lod_array(name, value) if listed else value

    def _call(self, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
        values = [value for _, value in self._named(args, kwargs)]
        return values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))

    def _accept(self, name: str, array: Any) -> Any:
        return to_numpy(name, array)

    def _adapted(self, kernel: Callable[..., None], types: list[ArrayType]) -> Callable[..., None]:
        kernel = taking_numpy(kernel, types)
        is_small = sum(math.prod(shape) for shape, _ in types) < _MIN_SHARED_ELEMENTS
        return kernel if is_small else sharing_cores(kernel)

    def _prepare(self, key: tuple[Any, ...], arrays: list[Any], args: Any, kwargs: Any) -> _Plan:
        """`key` ends with the token of the function's state."""
        call = self._call(args, kwargs)
        kinds: Hashable = key[-1], describe("arguments", call, [], self._accept)
        shapes = tuple(array.shape for array in arrays)
        dtypes = [DTYPE_NAMES[array.dtype] for array in arrays]
        if self._winners and self._winners.takes(shapes):
            kinds = kinds, shapes  # a signature of its own, so that no symbolic kernel serves it

        def traced(pattern: Pattern) -> Trace:
            with TRACING, self._state.tracing(key[-1]):
                return trace(self._function, *call, pattern, dtypes)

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
                return plan
        return None

    def _remember(self, key: Hashable, plan: _Plan, arrays: list[Any]) -> _Plan:
        types = [(array.shape, array.dtype) for array in arrays] + plan.outputs
        plan = plan._replace(kernel=self._adapted(plan.kernel, types))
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
            return _Plan(self._build(exact), outputs, exact.several)
        signature.symbolic.append(general)
        del signature.symbolic[:-_MAX_PATTERNS]
        return _Plan(general.kernel, outputs, exact.several)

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

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        items = (x for value in given if isinstance(value, list | tuple) for x in value)
        with gpu_for([*given, *items]) as device:
            return self._call_on(device, args, kwargs)

    def _call_on(self, device: tvm.runtime.Device, args: Any, kwargs: Any) -> Any:
        arrays: list[Any] = []
        taking = functools.partial(accept, device)
        kinds = [describe(*named, arrays, taking) for named in self._named(args, kwargs)]
        key = (*kwargs, *kinds, *(array.shape for array in arrays), self._state.token())
        kernel, outputs, several = self._plans.get(key) or self._prepare(key, arrays, args, kwargs)
        inputs = [on_device(device, array) for array in arrays]
        results = [tvm.runtime.empty(shape, DTYPE_NAMES[dtype], device) for shape, dtype in outputs]
        kernel(*inputs, *results)
        # TVM's tensors do not tell a consumer's stream to wait, and the inputs may be freed next.
        device.sync()
        if not any(isinstance(array, DeviceArray) for array in arrays):
            results = [result.numpy() for result in results]
        return tuple(results) if several else results[0]

    def _accept(self, name: str, array: Any) -> Any:
        with gpu_for([array]) as device:
            return accept(device, name, array)

    def _adapted(self, kernel: Callable[..., None], types: list[ArrayType]) -> Callable[..., None]:
        return kernel


def _unpickled(function: bytes, target: Target, database: DatabaseLike | None) -> Any:
    return jit(pickle.loads(function), target, database=database)


def jit(
    function: Callable[..., Any],
    target: TargetLike = "llvm",
    *,
    database: DatabaseLike | None = None,
) -> Callable[..., Any]:
    """Turn a function of `te.Tensor`s into a compiled function of arrays.

    Array arguments (NumPy's, or any DLPack producer's) become tensors, and a `lod` may be a list.
    The other arguments are compile-time constants, compared by type and bits. The result is a new
    NumPy array, or a tuple of them.

    A call compiles anew after a change to a variable of the function's closure, a global that it
    names, a default, or an attribute of an argument. Deeper state is read when it is traced.

    The first three shapes get a kernel each. After that the axes that varied become symbolic, if
    `function` allows it, and one kernel serves every size at which `function`, traced again, is the
    same program. Shapes that have a winner in the folder `database` always get their own, and
    with a `meta_schedule.Database` all do. The result can be pickled, and compiles again where
    it is unpickled.

    With `target="cuda"`, NumPy arrays are copied to the current GPU and back. An array that is on
    a GPU is not copied: the call runs there, and the results stay there, as TVM tensors that any
    DLPack consumer takes. `SetupError` says if the GPU or nvcc is missing.
    """
    if not callable(function):
        raise InvalidTypeError(f"function must be callable, not {type(function).__name__}")
    resolved = resolve_target(target)
    if not is_cpu(resolved) and resolved.kind.name != "cuda":
        raise UnsupportedError(f"target must be llvm or cuda for jit, not {resolved.kind.name}")
    winners = open_winners(database)
    return (_Jitted if is_cpu(resolved) else _JittedForGpu)(function, resolved, winners)
