"""The annotations by which a schedule says what no primitive can."""

from tvm import s_tir

from ...._tirkit import find, tir

# On a function: all of its loops are written out, so TVM need not place or shrink a buffer.
FINISHED = "tvm_ext.is_finished"

# On a block: a rule of ours has scheduled the loop nest that it stands in.
FINISH = "tvm_ext.finish"
# On a block: the row of the table of micro-kernels that takes each step of its tile.
MICROKERNEL = "tvm_ext.microkernel"
# On a block: while a tile uses one packed panel, the one this many panels on is fetched.
PREFETCH = "tvm_ext.prefetch"
# On a block: its rows are often a single one, for which its tile gets code of its own.
ONE_ROW = "tvm_ext.one_row"
# On a block: while it works on one row of an argument, the next is fetched.
NEXT_ROW = "tvm_ext.next_row"

# The rest are on loops.
# Its iterations run as vector lanes. In a reduction, each lane has a partial result of its own.
LANES = "tvm_ext.lanes"
# Its iterations may run on different threads. The kernel decides that from its sizes.
THREADS = "tvm_ext.threads"
# Its terms are summed from zero and then added as one, which keeps a long sum accurate.
PARTIAL = "tvm_ext.partial_sum"
# What is contiguous along it, and not along the vector inside it, is transposed in registers.
TRANSPOSE = "tvm_ext.transpose"
# It is cut where its block's choices change, and each piece runs in vectors of this many lanes.
PIECES = "tvm_ext.pieces"

LOOP_MARKS = frozenset({LANES, THREADS, PARTIAL, TRANSPOSE, PIECES})
# `finish` gives this to the long loops of a nest that no rule has split. A sum is taken in blocks.
IN_BLOCKS = "in blocks"

SUMMED = 256  # terms in a partial sum: its error stays near that of a few roundings
MAX_SIDE = 16  # of a square that `TRANSPOSE` turns in registers


def is_marked(stmt: tir.Stmt) -> bool:
    return any(FINISH in block.annotations for block in find(stmt, s_tir.SBlock))
