"""Paddle's saved files, read into `ir`."""

from .loader import load
