"""How the primitive appears in a trace.

Python cannot add an instruction kind, and TVM would replay `ReverseComputeInline` with its own
primitive. So the record is an annotation on the consumer, which TVM replays as a harmless mark.
"""

from tvm import s_tir
from tvm.s_tir.schedule import Instruction, InstructionKind

KEY = "tvm_ext.reverse_compute_inline"
VERSION = 1  # the annotation's value


def record(sch: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> None:
    if sch.trace is not None:
        sch.trace.append(Instruction(InstructionKind.get("Annotate"), [block, VERSION], [KEY], []))


def is_record(inst: Instruction) -> bool:
    return inst.kind.name == "Annotate" and inst.attrs[0] == KEY
