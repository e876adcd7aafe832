"""Building an export with the C compiler, and running it here or under qemu."""

import re
import shutil
import subprocess
import tempfile
import weakref
from pathlib import Path

import numpy as np
import pytest

import tvm_ext

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
VALGRIND = [
    "valgrind",
    "-q",
    "--error-exitcode=1",
    "--leak-check=full",
    "--errors-for-leak-kinds=all",
]
ARM_COMPILER = "aarch64-linux-gnu-gcc"
# LLVM's name for an Arm core, and qemu's for one that has its instructions.
ARM_CORES = {
    "cortex-a72": "cortex-a72",
    "neoverse-n1": "neoverse-n1",
    "neoverse-v1": "max,sve256=on",
}
_ARGUMENT = re.compile(r"^ \*   (\w+): (\w+)(?:\[(.*)\])?, (\w+)", re.MULTILINE)


class StatusError(tvm_ext.errors.InvalidValueError):
    """The function gave a status other than 0, and this message."""


def require(*programs):
    for program in programs:
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed")


def cpu(name):
    return {"kind": "llvm", "mcpu": name}


def files_of(*folders):
    return [str(x) for folder in folders for x in sorted(folder.iterdir()) if x.suffix != ".h"]


def link(program, *arguments, compiler="gcc"):
    command = [compiler, *map(str, arguments), "-o", str(program), "-lm", "-lpthread"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and not done.stderr, done.stderr[:3000]
    return program


def run_c(text, *folders, options=STRICT, under=()):
    """What a C program prints, which is linked with the exports in `folders`."""
    main = folders[0].parent / "main.c"
    main.write_text(text)
    includes = [f"-I{folder}" for folder in folders]
    program = link(main.with_suffix(""), *options, *includes, main, *files_of(*folders))
    done = subprocess.run([*under, program], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _end(process, scratch):
    """The status that it exits with."""
    with scratch:
        process.communicate(timeout=60)
    return process.returncode


class Exported:
    """An export, linked with `driver.c`. All that it knows of the arguments is from the header."""

    def __init__(self, what, target="llvm", under=None, **options):
        scratch = tempfile.TemporaryDirectory()
        self.folder = Path(scratch.name, "net")
        emulated = ARM_CORES.get(target["mcpu"]) if isinstance(target, dict) else None
        compiler = "gcc"
        if emulated:
            require(ARM_COMPILER, "qemu-aarch64")
            compiler, under = ARM_COMPILER, under or ["qemu-aarch64", "-cpu", emulated]
        tvm_ext.export(what, self.folder, target, **options)
        self.header = (self.folder / "net.h").read_text()
        self._arguments = [
            (name, dtype, re.split(r", (?![^()]*\))", shape) if shape else [], role)
            for name, dtype, shape, role in _ARGUMENT.findall(self.header)
        ]
        sources = Path(__file__).with_name("driver.c"), *files_of(self.folder)
        options = *STRICT, "-DNAME=net", *["-static"] * bool(emulated)
        program = link(self.folder.parent / "driver", *options, *sources, compiler=compiler)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([*(under or ()), program], cwd=program.parent, **pipes)
        self.close = weakref.finalize(self, _end, self._process, scratch)

    def run(self, arrays, **sizes):
        """Call it on every array, and return them as it leaves them."""
        paths = [self.folder.parent / f"{n}.bin" for n in range(len(arrays))]
        for path, array, (_, _, shape, _) in zip(paths, arrays, self._arguments, strict=False):
            path.write_bytes(array.tobytes())
            sizes = dict(zip(shape, array.shape, strict=True)) | sizes
        words = [f"@{path.name}" for path in paths]
        words += [str(sizes[name]) for name, *_ in self._arguments[len(arrays) :]]
        print(*words, file=self._process.stdin, flush=True)
        answer = ""
        while (letter := self._process.stdout.read(1)) != "\0":
            assert letter, f"the program ended with {self._process.wait()}"
            answer += letter
        status, _, message = answer.partition(" ")
        if int(status):
            raise StatusError(message)
        return [
            np.fromfile(p, x.dtype).reshape(x.shape) for p, x in zip(paths, arrays, strict=True)
        ]

    def __call__(self, *inputs):
        """The results of a function of fixed sizes, each cut to its count."""
        described = self._arguments[len(inputs) :]
        blank = [
            np.full([int(n.removeprefix("up to ")) for n in shape], 77).astype(dtype)
            for _, dtype, shape, _ in described
        ]
        arrays, results = iter(self.run([*inputs, *blank])[len(inputs) :]), []
        for _, _, shape, role in described:
            if role == "output":
                padded = next(arrays)
                counts = iter(next(arrays) if "up to" in str(shape) else ())
                used = tuple(slice(next(counts) if "up to" in n else None) for n in shape)
                results.append(np.array(padded[used]))
                padded[used] = 0
                assert not padded.any()
        return results[0] if len(results) == 1 else tuple(results)
