"""Paddle 2's operators, rewritten with the names, operands and attributes that PIR gives them."""

# Importing a family registers its rules.
from . import arithmetic, layers, renamed, tensors
from .branches import join_branches, two_way
from .op import LegacyOp
from .translation import translate
