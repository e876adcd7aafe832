"""The exported function's arguments, and its header and source."""

import math
import re
from collections.abc import Collection, Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np
import tvm

from .._tirkit import INTEGERS
from ..errors import UnsupportedError
from ._names import quoted
from ._writer import Writer

_C_TYPES = {
    **{dtype: f"{dtype}_t" for dtype in INTEGERS},
    **{"float32": "float", "float64": "double", "bool": "bool"},
    **dict.fromkeys(("float16", "bfloat16"), "uint16_t"),  # their bits
}


class Argument(NamedTuple):
    name: str  # in C
    role: str  # "input", "output", "count", "size" or "number"
    dtype: str
    shape: Sequence[int | str] | None = None  # None if it is passed by value
    source_name: str = ""
    padded_axes: Sequence[int] = ()  # along which `shape` is only a bound

    @property
    def c_type(self) -> str:
        if self.dtype not in _C_TYPES:
            raise UnsupportedError(
                f"{self.source_name!r} has the dtype {self.dtype}, which C lacks"
            )
        kind = f"{'const ' * (self.role == 'input')}{_C_TYPES[self.dtype]} "
        return kind if self.shape is None else f"{kind}*"

    @property
    def elements(self) -> int | None:
        """Their number, if it is an array of a fixed size."""
        numbers = [n for n in self.shape or () if isinstance(n, int)]
        return math.prod(numbers) if self.shape and len(numbers) == len(self.shape) else None

    def description(self) -> str:
        extents = [
            f"up to {n}" if axis in self.padded_axes else str(n)
            for axis, n in enumerate(self.shape or ())
        ]
        kind = self.dtype if self.shape is None else f"{self.dtype}[{', '.join(extents)}]"
        origin = f' "{quoted(self.source_name)}"' if self.source_name not in ("", self.name) else ""
        return f"{self.name}: {kind}, {self.role}{origin}"


def c_name(position: int) -> str:
    """An argument's name in the source, where its own could hide one of the runtime's."""
    return f"argument_{position}"


def header(name: str, arguments: Sequence[Argument], cpu: str) -> str:
    macros = []
    for x in arguments:
        prefix = f"#define {name.upper()}_{x.name.upper()}"
        for axis in x.padded_axes:
            suffix = f"_{axis}" * (len(x.padded_axes) > 1)
            macros.append(f"{prefix}_BOUND{suffix} {x.shape and x.shape[axis]}\n")
        if x.elements is not None and x.role != "count":
            macros.append(f"{prefix}_ELEMENTS {x.elements}\n")
    notes = [x.description() for x in arguments]
    if any(x.padded_axes for x in arguments):
        notes += ["", 'A count gets the extent of each axis that is "up to" a bound, in order.']
        notes += ["The rest of such an array is zeros."]
    listed = "".join(f" *   {note}".rstrip() + "\n" for note in notes)
    parameters = ", ".join(x.c_type + x.name for x in arguments) or "void"
    return f"""\
/* Written by tvm_ext for {quoted(cpu)}. Link the .c and .o files with -lm -lpthread. */

#ifndef TVM_EXT_EXPORT_{name}
#define TVM_EXT_EXPORT_{name}

#include <stdbool.h>
#include <stdint.h>

{"".join(macros)}
#ifdef __cplusplus
extern "C" {{
#endif

/* Returns 0 on success. Any number of threads may call it at once.
 * Arrays are in row-major order, with no gaps:
 *
{listed} */
int {name}({parameters});

/* The message of this thread's last failure. */
const char *{name}_error(void);

/* The most threads that a call uses. 0, the default, means every core. */
void {name}_set_threads(int count);

#ifdef __cplusplus
}}
#endif

#endif
"""


def source(arguments: Sequence[Argument], writer: Writer, features: Collection[str]) -> str:
    name, (sizes, places) = writer.name, writer.layout()
    listed = " ".join(sorted(x for x in features if re.fullmatch(r"[\w.-]+", x, re.ASCII)))
    macros = {"TVM_NAME(suffix)": f"{name}##suffix", "TVM_FEATURES": f'" {listed} "', **sizes}
    names = list(map(c_name, range(len(arguments))))
    parameters = [x.c_type + own for x, own in zip(arguments, names, strict=True)]
    lines = [
        f"/* Written by tvm_ext. See {name}.h. */",
        "",
        "#ifndef _GNU_SOURCE\n#define _GNU_SOURCE\n#endif",
        f'#include "{name}.h"',
        "",
        *(f"#define {macro} {value}" for macro, value in macros.items()),
        "",
        resources.files(__package__).joinpath("runtime.c").read_text("utf-8"),
        "/* ---- The program ---- */",
        "",
        f"TVM_LINKED const char {name}__weights[];",
        *(f"TVM_LINKED tvm_kernel __tvm_ffi_{symbol};" for symbol in writer.symbols.values()),
        "",
        "/* Each storage's offset in the planned memory, or its block if its size varies. */",
        f"static const size_t tvm_places[] = {{{', '.join(map(str, places or [0]))}}};",
        "",
        f"static int tvm_program({', '.join(['tvm_call *call', *parameters])}) {{",
        "  tvm_value *v = call->variables;",
        f"  {', '.join(f'(void){x}' for x in ['v', 'tvm_places', *names])};",
        *writer.lines,
        "  return 0;",
        "}",
        "",
        f"int {name}({', '.join(parameters) or 'void'}) {{",
        "  tvm_call *call = NULL;",
        "  TVM_TRY(tvm_begin(&call));",
        f"  return tvm_end(call, tvm_program({', '.join(['call', *names])}));",
        "}",
    ]
    return "\n".join(lines) + "\n"


class Program(NamedTuple):
    """What is left to do once the function's body is written."""

    arguments: list[Argument]
    module: tvm.IRModule  # has the kernels that it calls
    weights: np.ndarray | None = None
