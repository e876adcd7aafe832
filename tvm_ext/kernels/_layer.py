"""What a layer is, and what a kernel for one must offer."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, SupportsInt, TypeAlias

from tvm import tirx

from .._tirkit import Index, Machine
from ._epilogue import Epilogue
from ._packing import Packed

# For each of a generator's keyword arguments, the values that are worth a trial. Tuning records
# hold them, so a value may be added but never withdrawn.
SearchSpace: TypeAlias = Mapping[str, Sequence[SupportsInt]]

# The most terms that a kernel adds one after another in float32. A longer sum is taken in blocks,
# or left to the default schedule, which does that.
MAX_CHAIN = 5120


class Window(NamedTuple):
    """Each is a height and a width."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)  # padding at the top and the left
    after: tuple[int, int] = (0, 0)  # and at the bottom and the right


class Computes(enum.Enum):
    CONVOLUTION = enum.auto()  # also a product with a matrix, as a 1 x 1 one
    MAX_POOL = enum.auto()
    AVERAGE_POOL = enum.auto()
    PADDED_AVERAGE_POOL = enum.auto()  # counts padding among the elements that it divides by
    GLOBAL_MEAN = enum.auto()
    LAYER_NORM = enum.auto()
    RMS_NORM = enum.auto()


class Layer(NamedTuple):
    """All of a layer but the values of its weights. Shapes have their channels last."""

    computes: Computes
    window: Window = Window((1, 1))
    weight: tuple[int, ...] = ()  # its shape, `[O, I / groups, H, W]`
    groups: int = 1
    has_runtime_weight: bool = False
    # Of the input. With bytes, the kernel's next argument is their zero point, one int32.
    dtype: str = "float32"
    wide_weights: bool = False  # they are integers that int8 cannot hold
    pairs_fit_as: str | None = None  # as `integer_dot` takes it
    epsilon: float = 0  # of a normalization
    has_gaps: bool = False  # some of its weights stand for none: see `_gaps.py`
    # The rest is known only once the layer has its place in a graph.
    machine: Machine = Machine(128, 16)
    shape: Sequence[Index] = ()
    output: Sequence[Index] = ()
    epilogue: Epilogue = Epilogue((), ())
    channels_first: bool = False  # the input is NCHW

    @property
    def is_pointwise(self) -> bool:
        is_dense = self.computes is Computes.CONVOLUTION and self.groups == 1
        return is_dense and self.window.size == (1, 1)

    @property
    def inputs(self) -> list[Sequence[Index]]:
        """The shapes of the arguments before the constants."""
        return [self.shape] if self.dtype == "float32" else [self.shape, [1]]

    def dtypes(self, constants: Sequence[str] = ()) -> list[str]:
        """Of all the kernel's arguments and its result, given those of its constants."""
        return [*[self.dtype, "int32"][: len(self.inputs)], *constants, *self.epilogue.dtypes]


class Generated(NamedTuple):
    """A function, and the constants that it takes between its input and its epilogue's operands."""

    func: tirx.PrimFunc
    constants: Sequence[Packed] = ()


class Draft(NamedTuple):
    """A `Generated` whose function is not written yet, as an equal layer may have it already."""

    write: Callable[[], tirx.PrimFunc]  # which may not depend on the values of the weights
    constants: Sequence[Packed] = ()


class LayerKernel(NamedTuple):
    """An entry in the table of kernels."""

    name: str
    # The layer's name in tuning records. Kernels that can stand in for one another share it.
    family: str
    dtypes: tuple[str, ...]
    # It may not look at the layer's place in a graph.
    matches: Callable[[Layer], bool]
    # Of the layer, its weight and its bias (None for a pool), and keywords from the search space.
    generate: Callable[..., Draft]
    search_space: Callable[[Layer], SearchSpace] = lambda _: {}
    # Whether it is the default for a layer that it matches.
    pays: Callable[[Layer], bool] = lambda _: True
    # It reads an NCHW input of up to so many channels, such as an image, with no transpose.
    max_planes: int = 0
