"""From TE to a PrimFunc that computes what the tensors say.

`te.create_prim_func` is the one door from TE to TIR, for Relax's operators too. So what it, or a
compute of TOPI's, would get silently wrong is respelled here, once. Any other program goes through
untouched.
"""

from ._program import corrected, create_prim_func, lowerable, stock_prim_func
from ._scans import any_scan
from ._scatters import SCATTER_MODES
