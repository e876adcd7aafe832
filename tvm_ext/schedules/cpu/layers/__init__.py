"""Kernels for a network's layers, on float32 tensors whose channels come last.

They are written as vector TIR, with the weights' packing beside the loops that read them. The
pipeline puts them in place of stock operators.
"""
