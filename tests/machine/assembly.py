"""The inner loops of Arm code. `python -m tests.machine.assembly` prints docs/cpu.md's table."""

import re
from typing import NamedTuple

import numpy as np
from tvm import relax

import tvm_ext
from tests.relax.running import module
from tvm_ext._tirkit import resolve_target
from tvm_ext.runtime import compile_scheduled

_MULTIPLIES = re.compile(r"(fmla|mla|smlal2?|[su]{1,2}dot|[su]{1,2}mmla|bfdot)\s")
CASES = [("cortex-a72", "float32"), ("neoverse-n1", "int8")]
CASES += [("neoverse-v1", dtype) for dtype in ("float32", "bfloat16", "int8")]


class InnerLoop(NamedTuple):
    instructions: list[str]

    @property
    def multiplies(self):
        return list(filter(_MULTIPLIES.match, self.instructions))

    @property
    def share(self):
        return len(self.multiplies) / len(self.instructions)

    @property
    def spills(self):
        """Its stores, and its loads from the stack."""
        return [x for x in self.instructions if re.match(r"st|.*\[(sp|x29, #-)", x)]


def main_loop(assembly):
    """Of the loops that hold no other, the one with the most multiply-adds."""
    loops = re.findall(r"^(\.LBB\w+):\n((?:(?!\.LBB).*\n)*?\t\S+\t(?:.*, )?\1$)", assembly, re.M)
    bodies = (InnerLoop(re.findall(r"^\t([a-z].*)", body, re.M)) for _, body in loops)
    return max(bodies, key=lambda loop: len(loop.multiplies))


def layer_loop(layer, mcpu, dtype):
    """That of a 256 x 384 x 384 product, or of a 3 x 3 convolution of 128 channels, stride 2."""
    shapes = {
        "product": ((256, 384), (384, 384)),
        "convolution": ((1, 128, 56, 56), (128, 128, 3, 3)),
    }
    shape, weights = shapes[layer]
    stored, total = ("int8", "int32") if dtype == "int8" else ("float32", "float32")
    w = relax.const((np.random.default_rng(0).normal(size=weights) * 40).astype(stored))

    def body(x):
        if layer == "product":
            return relax.op.matmul(x, w, total)
        return relax.op.nn.conv2d(x, w, strides=2, padding=1, out_dtype=total)

    target = {"kind": "llvm", "mcpu": mcpu}
    pipeline = tvm_ext.get_pipeline(target, precision="float32" if dtype == "int8" else dtype)
    lowered = pipeline(module(body, (shape, stored)))
    built = compile_scheduled(lowered, resolve_target(target), relax_pipeline=None)
    return main_loop("".join(part.inspect_source("asm") for part in built.mod.imports))


if __name__ == "__main__":
    for case in CASES:
        for layer in ("product", "convolution"):
            loop = layer_loop(layer, *case)
            counts = f"{len(loop.multiplies)} of {len(loop.instructions)}, {loop.share:.0%}"
            print(*case, layer, loop.multiplies[0].split()[0], counts, len(loop.spills), "spills")
