"""CUDA source as C++. Only what no header can define is changed: shared arrays and inline PTX."""

import re
from collections.abc import Iterable

_INCLUDE = re.compile(r"^\s*#include <.*", re.M)
_SHARED = re.compile(r"__shared__ (?:alignas|__align__)\((\d+)\) ([\w ]+) (\w+)\[(\d+)\];")
_DYNAMIC = re.compile(r"extern __shared__ (?:(?:alignas|__align__)\(\d+\) )?([\w ]+) (\w+)\[\];")
_STRING = r'"(?:[^"\\]|\\.)*"'
_ASSEMBLY = re.compile(
    rf"\b(?:asm|__asm__)\s*(?:volatile|__volatile__)?\s*\(((?:\s*{_STRING})+)(.*?)\);", re.S
)
_OPERAND = re.compile(r'"[=+]?\w"\s*\(((?:[^()]|\([^()]*\))*)\)')
_COPY = r"cp\.async\.c[ag]\.shared\S* \[%(\d)\], \[%(\d)\], (%\d|\d+)"
# Each instruction, and the C++ for it. In that, `%n` is still the operand of that number.
_INSTRUCTIONS = {
    r"cp\.async\.commit_group;": "emulated_commit();",
    r"cp\.async\.wait_group (%\d|\d+);": r"emulated_wait(\1);",
    r"cp\.async\.wait_all;": "emulated_commit(), emulated_wait(0);",
    rf"{_COPY};": r"emulated_copy(%\1, %\2, \3, \3);",
    rf"{_COPY}, (%\d|\d+);": r"emulated_copy(%\1, %\2, \3, \4);",
    rf".*setp\.eq\.u32 p, %(\d), 1;.*@p {_COPY};.*": r"emulated_copy(%\2, %\3, \4, %\1 ? \4 : 0);",
}


def _instruction(assembly: re.Match[str]) -> str:
    text = "".join(part[1:-1] for part in re.findall(_STRING, assembly[1])).replace("\\n", "")
    operands = _OPERAND.findall(assembly[2])
    for pattern, code in _INSTRUCTIONS.items():
        if found := re.fullmatch(pattern, text.strip()):
            return re.sub(r"%(\d)", lambda n: f"({operands[int(n[1])]})", found.expand(code))
    name = " ".join(re.findall(r"[a-z][\w.]+", text)[:1])
    return f'emulated_fail("the PTX instruction {name} is not emulated");'


def _entry(source: str, name: str) -> str:
    """A function that calls a kernel on arguments that have 8 bytes each."""
    prototype = re.search(rf"__global__ .*\b{name}\((.*)\)", source)
    assert prototype is not None
    types = [x.rpartition(" ")[0] for x in prototype[1].split(",") if x.strip()]
    arguments = ", ".join(f"*({kind}*)(given + {n})" for n, kind in enumerate(types))
    return f'extern "C" UNCHECKED void emulated_{name}(int64_t* given) {{ {name}({arguments}); }}\n'


def as_cpp(source: str, kernels: Iterable[str]) -> str:
    """`source` for the host's compiler, with an entry point `emulated_<name>` for each kernel."""
    source = _ASSEMBLY.sub(_instruction, _INCLUDE.sub("", source))
    source = _DYNAMIC.sub(r"\1* \2 = (\1*)emulated_dynamic_shared();", source)
    source = _SHARED.sub(r'\2* \3 = (\2*)emulated_shared("\3", sizeof(\2) * \4, \1);', source)
    return source + "".join(_entry(source, name) for name in kernels)
