"""Inverting index maps, and proving facts about the points of a loop nest."""

from ._domain import Domain
from ._equations import NotAffine
from ._expr import (
    collect,
    conjunction,
    equal,
    mentions,
    reads_memory,
    replace_loads,
    same,
    variables,
    with_fresh_lets,
)
from ._inverse import Inverse, invert
