"""Passes that make a graph plainer on any target: constants, idioms and transposes."""

from ._constant_kernels import fold_constant_kernels, kernel_results
from ._constants import fold_weights
from ._idioms import name_idioms, spell_out_attention
from ._products import absorb_views
