"""The statements of the C function, in the terms of `runtime.c`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tvm

from ..errors import UnsupportedError
from ._names import identifier
from ._plan import place
from ._values import Scalar, Storage, Tensor, as_number, literal, parts, tensors_in, with_parts

_ALIGNMENT = 64
_SCALAR_KINDS = {"float": "TVM_FLOAT", "bfloat": "TVM_FLOAT", "bool": "TVM_BOOL"}


class Writer:
    """Collects statements, and the variables, memory and kernels that they use."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: list[str] = []
        self.symbols: dict[str, str] = {}  # of each kernel that is called, by its name
        self._storages: list[Storage] = []
        self._depth = self._variables = self._arguments = self._rank = 1

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextlib.contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """What is older than a loop and used in it is in use until the loop ends."""
        start = len(self.lines)
        with self.block("for (;;)"):
            yield
        for storage in self._storages:
            if storage.first <= start <= storage.last:
                storage.last = len(self.lines)

    def require(self, condition: str, complaint: str, *numbers: str) -> None:
        """`complaint` is our own text, as `printf` takes it."""
        arguments = ", ".join([condition, f'"{complaint}"', *numbers])
        self.line(f"TVM_REQUIRE({arguments});")

    def variables(self, count: int) -> range:
        """The numbers of new elements of the array `v`."""
        self._variables += count
        return range(self._variables - count, self._variables)

    def assign(self, target: Any, value: Any) -> None:
        self.use(value)
        for (member, left), (_, right) in zip(parts(target), parts(value), strict=True):
            self.line(f"{left} = {'(void *)' * (member == 'p')}({right});")

    def copy(self, value: Any) -> Any:
        """`value` in new variables. A tensor's elements stay where they are."""
        codes = (f"v[{self.variables(1)[0]}].{member}" for member, _ in parts(value))
        copied = with_parts(value, codes)
        self.assign(copied, value)
        return copied

    def use(self, value: Any) -> None:
        """Take note that the next statement needs the memory of `value`."""
        for tensor in tensors_in(value):
            self._rank = max(self._rank, len(tensor.extents))
            for storage in tensor.storages:
                storage.last = len(self.lines)

    def storage(self, size: int | None = None) -> Storage:
        here = len(self.lines)
        self._storages.append(Storage(len(self._storages), size, here, here))
        return self._storages[-1]

    @staticmethod
    def block_of(storage: Storage) -> str:
        """The `tvm_block *` of a storage whose size is not fixed."""
        return f"call->growing + tvm_places[{storage.number}]"

    def allocate(self, size: str) -> Tensor:
        """Bytes, which are planned ahead if their number is fixed."""
        storage = self.storage(as_number(size))
        data = f"(char *)call->planned.data + tvm_places[{storage.number}]"
        if storage.size is None:
            data = f"v[{self.variables(1)[0]}].p"
            self.line(f"TVM_TRY(!({data} = tvm_reserve({self.block_of(storage)}, {size})));")
        return Tensor(data, (size,), "uint8", frozenset({storage}))

    def symbol(self, kernel: str) -> str:
        """The `global_symbol` that a kernel must be given, which no other export has."""
        fresh = f"{self.name}__{len(self.symbols)}_{identifier(kernel)}"
        return self.symbols.setdefault(kernel, fresh)

    def run(self, kernel: str, arguments: Sequence[Any]) -> None:
        self._arguments = max(self._arguments, len(arguments))
        for x in arguments:
            if isinstance(x, Tensor):
                dtype = tvm.DataType(x.dtype)
                fields = x.data, dtype.type_code, dtype.bits, len(x.extents), *x.extents
                self.line(f"tvm_pass_tensor(call, {', '.join(map(str, fields))});")
            elif isinstance(x, Scalar):
                kind = _SCALAR_KINDS.get(x.dtype.rstrip("0123456789"), "TVM_INT")
                self.line(f"tvm_pass(call, {kind})->{x.member} = {x.code};")
            else:
                raise UnsupportedError(f"the kernel {kernel!r} takes more than tensors and numbers")
        self.use(tuple(arguments))
        self.line(f"TVM_TRY(tvm_run(call, __tvm_ffi_{self.symbol(kernel)}));")

    def layout(self) -> tuple[dict[str, int], list[int]]:
        """The sizes that `runtime.c` needs, and each storage's offset, or else its block."""
        fixed = {x: x.size + -x.size % _ALIGNMENT for x in self._storages if x.size is not None}
        offsets, total = place(fixed)
        blocks, count = place({x: 1 for x in self._storages if x.size is None})
        sizes = {
            "TVM_PLANNED_BYTES": total,
            "TVM_BLOCKS": max(count, 1),
            "TVM_VARIABLES": self._variables,
            "TVM_ARGUMENTS": self._arguments,
            "TVM_RANK": self._rank,
        }
        places = offsets | blocks
        return sizes, [places[x] for x in self._storages]

    def deliver(self, result: Tensor, target: str, bounds: Sequence[int], label: str) -> None:
        """Copy `result` to the caller's array, whose extents are `bounds`."""
        extents, limits = result.extents or ("1L",), list(map(literal, bounds)) or ["1L"]
        for axis, (n, most) in enumerate(zip(extents, limits, strict=True)):
            if n != most:
                complaint = f"{label} has the extent %ld along axis {axis}, and room for %ld"
                self.require(f"{n} <= {most}", complaint, n, most)
        self.use(result)
        with self.block(f"if ({target})"):  # one of no elements may be NULL
            self.line(f"const int64_t shape[] = {{{', '.join(extents)}}};")
            self.line(f"const int64_t bounds[] = {{{', '.join(limits)}}};")
            arrays = f"(char *){target}, (const char *)({result.data}), {result.item_bytes}"
            self.line(f"tvm_pad({arrays}, {len(extents)}, shape, bounds);")
