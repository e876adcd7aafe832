"""The one pass that carries out what a schedule only marks, and what TVM would lower badly.

It takes each nest of plain loops and stores, and writes it as vector TIR:

- A bounds test from `split` shortens a loop, or masks the last vector or moves it back. No test
  stays in a hot loop.
- A tile skips the taps of a window that fall on padding alone.
- A reduction starts even if it has no terms. It runs in registers, in float32 if it has 16 bits.
- A buffer that lives within one iteration of a loop shrinks to what that iteration uses.
- `exp` and its kin become arithmetic.

Every mark is a hint: a schedule that has them is also right under plain `tvm.compile`. A nest with
anything that this pass does not know, such as a pragma of the user's, keeps its loops, and gets
only our arithmetic and its checks of indices (`_elements.py`).
"""

from ._cost import has_calls, lanes_for, steps, threads_pay
from ._elementwise import Elementwise
from ._function import finish
from ._lanes import from_bfloat16_bits
from ._marks import (
    FINISH,
    FINISHED,
    LANES,
    MAX_SIDE,
    MICROKERNEL,
    NEXT_ROW,
    ONE_ROW,
    PARTIAL,
    PIECES,
    PREFETCH,
    SUMMED,
    THREADS,
    TRANSPOSE,
    is_marked,
)
from ._pieces import spans_of
from ._products import factors_of, term_of
from ._storage import keep_whole
from ._tree import is_understood
