"""What every front end offers, and what those for ONNX and PyTorch share."""

import copy
import importlib
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from typing import Any, ClassVar, NamedTuple, Protocol

import tvm
from tvm import relax, te, tirx

from .._files import Contents, set_aside
from .._limits import Shapes, check_extents
from .._log import escape
from .._tirkit import ALL_DTYPES, Extent
from ..errors import InvalidTypeError, InvalidValueError, SetupError, UnsupportedError
from ..lowering import identifier
from ..model import MemberReader, Signature, Source, Term


class ModelSource(Source, Protocol):
    """A source, with what the commands ask of it."""

    def with_shapes(self, shapes: Shapes) -> "ModelSource":
        """The same with more dimensions fixed, as `compile_model` takes them."""

    def operators(self) -> Counter[str]:
        """How often it uses each."""

    def unsupported(self) -> Counter[str]:
        """How often it uses each operator that has no converter."""


def require(package: str) -> Any:
    """The package that a kind of model needs, which is also the name of our extra for it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise SetupError(
            f"this kind of model needs the package {package}, which cannot be imported ({error}). "
            f"Run: pip install {package}, or install tvm-ext[{package}]"
        ) from None


class Input(NamedTuple):
    """An input's type. A dynamic dimension has a name, and those of one name are equal."""

    dims: tuple[int | str, ...]
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(-1 if isinstance(dim, str) else dim for dim in self.dims)

    def admits(self, shape: Sequence[int]) -> bool:
        pairs = zip(self.dims, shape, strict=False)
        return len(shape) == len(self.dims) and all(isinstance(a, str) or a == b for a, b in pairs)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(escape, self.dims))}]"


def parameters_of(inputs: Mapping[str, Input]) -> list[relax.Var]:
    """A variable for each input. Dynamic dimensions of one name share a size."""
    sizes: dict[str, tirx.Var] = {}

    def size(name: str, axis: int, dim: int | str) -> Extent:
        if isinstance(dim, int):
            return dim
        return sizes.setdefault(dim, te.var(f"{identifier(name)}_{axis}", "int64"))

    return [
        relax.Var(
            identifier(name),
            relax.TensorType([size(name, *pair) for pair in enumerate(x.dims)], x.dtype),
        )
        for name, x in inputs.items()
    ]


def _given_dims(name: str, declared: Input, given: Any) -> list[int | str]:
    try:
        shape = [-1 if n is None else operator.index(n) for n in given]
        check_extents(shape)
    except TypeError:
        raise InvalidTypeError(f"shapes[{name!r}] must hold integers, not be {given!r}") from None
    except InvalidValueError as error:
        raise InvalidValueError(f"shapes[{name!r}]: {error}") from None
    dims = [old if new == -1 else new for old, new in zip(declared.dims, shape, strict=False)]
    if len(shape) != len(declared.dims) or not declared.admits(dims):  # type: ignore[arg-type]
        raise InvalidValueError(
            f"shapes[{name!r}] is {tuple(shape)}, but the model declares {declared.shape}"
        )
    return dims


def _fixed(inputs: Mapping[str, Input], shapes: Shapes) -> dict[str, Input]:
    """To fix a dimension is to fix the others of its name, unless `shapes` says otherwise."""
    if not isinstance(shapes, Mapping):
        kind = type(shapes).__name__
        raise InvalidTypeError(f"shapes must map input names to shapes, not be a {kind}")
    if unknown := [name for name in shapes if name not in inputs]:
        raise InvalidValueError(f"shapes names {unknown[0]!r}, but the inputs are {list(inputs)}")
    given = {name: _given_dims(name, inputs[name], shape) for name, shape in shapes.items()}
    values = {
        old: new
        for name, dims in given.items()
        for old, new in zip(inputs[name].dims, dims, strict=True)
        if isinstance(new, int)
    }
    return {
        name: Input(tuple(values.get(n, n) for n in given.get(name, dims)), dtype)
        for name, (dims, dtype) in inputs.items()
    }


def _equal_dimensions(inputs: Mapping[str, Input]) -> list[Term]:
    """That the dimensions of one name are equal."""
    first: dict[str, Term] = {}
    places = [
        (first.setdefault(dim, ["size", name, axis]), ["size", name, axis])
        for name, declared in inputs.items()
        for axis, dim in enumerate(declared.dims)
        if isinstance(dim, str)
    ]
    return [["==", here, there] for there, here in places if here != there]


class ImportedSource(ABC):
    """A model in its own format.

    A saved model keeps the signature apart from it, so that loading one whose code is compatible
    takes neither ONNX nor PyTorch.
    """

    KIND: ClassVar[str]  # in a saved model's manifest
    MEMBERS: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        files: Mapping[str, Contents],
        inputs: Mapping[str, Input],
        output_names: Sequence[str],
        conditions: Sequence[Term] = (),
    ) -> None:
        for name, declared in inputs.items():
            if declared.dtype not in ALL_DTYPES:
                raise UnsupportedError(f"input {name!r} has the unsupported dtype {declared.dtype}")
            check_extents(declared.shape)
        if not output_names:
            raise InvalidValueError("the model has no outputs")
        self.files, self._output_names, self._conditions = files, output_names, conditions
        self._take(inputs)

    def _take(self, inputs: Mapping[str, Input]) -> None:
        conditions = [*_equal_dimensions(inputs), *self._conditions]
        self.inputs = inputs
        self.signature = Signature(inputs, self._output_names, conditions=conditions)

    def with_shapes(self, shapes: Shapes) -> "ImportedSource":
        narrower = copy.copy(self)
        narrower._take(_fixed(self.inputs, shapes))
        return narrower

    @abstractmethod
    def to_relax(self) -> tvm.IRModule: ...

    @abstractmethod
    def operators(self) -> Counter[str]:
        """How often it uses each."""

    @abstractmethod
    def unsupported(self) -> Counter[str]: ...

    @abstractmethod
    def text(self) -> str:
        """The model as its own framework prints it."""

    def summary(self) -> str:
        sections = {
            "inputs": [f"{name}: {declared}" for name, declared in self.inputs.items()],
            "outputs": self._output_names,
            "operators": [f"{name}: {n}" for name, n in self.operators().most_common()],
            "cannot convert": [f"{name}: {n}" for name, n in self.unsupported().most_common()],
        }
        return "\n".join(
            "\n  ".join([f"{title}:", *map(escape, items or ["none"])])
            for title, items in sections.items()
        )

    def widened_for(self, refusal: Exception) -> "ImportedSource | None":
        return None

    def with_converters(self) -> "ImportedSource":
        return self

    def identity(self) -> Iterable[Contents] | None:
        versions = [found.version for found in metadata.distributions(name=self.KIND)]
        return [repr([self.description(), versions]).encode(), *self.members().values()]

    def members(self) -> dict[str, Contents]:
        return dict(self.files)

    def description(self) -> dict[str, Any]:
        return {
            "kind": self.KIND,
            "inputs": [[name, x.dims, x.dtype] for name, x in self.inputs.items()],
            "outputs": self._output_names,
            "conditions": self._conditions,
        }

    @classmethod
    def read(cls, member: MemberReader, manifest: Mapping[str, Any]) -> "ImportedSource":
        def contents(name: str) -> Contents:
            return set_aside(lambda: member(name, None))

        files, stored = {name: contents(name) for name in cls.MEMBERS}, manifest["source"]
        try:
            inputs = {name: Input(tuple(dims), dtype) for name, dims, dtype in stored["inputs"]}
            return cls(files, inputs, list(stored["outputs"]), stored["conditions"])
        except (LookupError, TypeError) as error:
            raise InvalidValueError(f"is damaged: its signature is malformed: {error}") from None
