"""Timing beside peers, for `tvm-ext bench`. The command is public; this package is not."""

__all__: list[str] = []
