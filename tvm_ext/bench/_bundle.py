"""Writing a bundle: a folder that checks and times our kernels on a machine without TVM."""

import inspect
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from .._tirkit import TargetLike, resolve_target
from ..errors import InvalidValueError, SetupError, UnsupportedError
from ..ops import OPERATORS
from ..runtime import Pattern, as_program, build, device_modules, link, nvcc, time_round, trace
from ..testing import SPECS, bounds
from . import _bundle_jobs as jobs
from ._bundle_runner import FORMAT_VERSION

_FFI_PACKAGES = ("apache-tvm-ffi", "typing_extensions")
_SMALLEST_STREAM = 8 * jobs.TILE


def write_bundle(
    folder: Path,
    names: Sequence[str],
    target: TargetLike,
    *,
    python: str | None,
    cases: Path | None,
    elements: int,
) -> int:
    """Write the new `folder` for the operators `names`, or for all. Returns the number of calls."""
    resolved = resolve_target(target)
    if resolved.kind.name not in ("cuda", "llvm"):
        raise UnsupportedError(f"target must be cuda or llvm, not {resolved.kind.name}")
    known = [name for name in SPECS if not OPERATORS[name].collective]
    for name in (name for name in names if name not in known):
        raise InvalidValueError(f"a bundle cannot hold {name!r}; choose from {', '.join(known)}")
    if elements % _SMALLEST_STREAM:
        raise InvalidValueError(
            f"elements must be a multiple of {_SMALLEST_STREAM}, not {elements}"
        )
    if folder.exists() or not folder.parent.is_dir():
        raise InvalidValueError(f"{folder} must be a new folder inside one that exists")
    chosen = [
        job for job in _jobs(names or known, cases, elements) if job.operator in (names or known)
    ]
    try:
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            made = Path(scratch, "bundle")
            _add_runtime(made, python)
            _add_jobs(made, chosen, resolved, python)
            made.rename(folder)
    except OSError as error:
        raise SetupError(f"cannot write {folder}: {error}") from None
    return len(chosen)


def _jobs(names: Sequence[str], cases: Path | None, elements: int) -> Iterator[jobs.Job]:
    rng = np.random.default_rng(0)
    yield from jobs.recorded_jobs(cases) if cases else ()
    yield from jobs.edge_jobs()
    for name in names:
        yield from jobs.table_jobs(name, rng)
    for name in names:
        yield from jobs.workload_jobs(name, rng)
    yield from jobs.stream_jobs(elements, rng)


def _this_python() -> str:
    return "{}.{}".format(*sys.version_info)


def _add_runtime(folder: Path, python: str | None) -> None:
    """TVM's runtime libraries, its FFI for the other machine's Python, and the runner."""
    (folder / "lib").mkdir(parents=True)
    for name in ("libtvm_runtime.so", "libtvm_runtime_cuda.so"):
        shutil.copy(Path(tvm.__file__).with_name("lib") / name, folder / "lib")
    shutil.copy(Path(__file__).with_name("_bundle_runner.py"), folder / "run.py")
    shutil.copy(inspect.getfile(time_round), folder / "lib" / "bundle_timing.py")
    if python in (None, _this_python()):
        for file in (file for name in _FFI_PACKAGES for file in metadata.files(name) or ()):
            if ".." not in file.parts and file.suffix != ".pyc":
                (folder / "lib" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(str(file.locate()), folder / "lib" / file)
        return
    pins = [f"{name}=={metadata.version(name)}" for name in _FFI_PACKAGES]
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", *pins]
    command += ["--only-binary=:all:", f"--python-version={python}", f"--target={folder / 'lib'}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise SetupError(f"pip cannot get {pins[0]} for Python {python}: {cause}")


def _add_jobs(folder: Path, chosen: list[jobs.Job], target: Target, python: str | None) -> None:
    functions: dict[Any, tuple[str, tirx.PrimFunc]] = {}
    arrays: dict[str, Any] = {}

    def stored(array: np.ndarray) -> str:
        key = f"array_{len(arrays)}"
        arrays[key] = array.view("uint16") if array.dtype.name == "bfloat16" else array
        return key

    entries = []
    for job in chosen:
        spec, given = SPECS[job.operator], job.sample.arrays()
        shapes = tuple(job.repeated.get(i, array.shape) for i, array in enumerate(given))
        dtypes = [array.dtype.name for array in given]
        traced = trace(spec.compute, *job.sample[:2], Pattern(shapes, set()), dtypes)
        name, _ = functions.setdefault(
            (job.operator, job.sample.kinds(), shapes),
            (f"{job.operator}_{len(functions)}", as_program(traced.inputs + traced.outputs)),
        )
        types = traced.output_types(shapes) or []
        outputs = [{"shape": shape, "dtype": dtype.name} for shape, dtype in types]
        if job.refusal is None and len(job.answers) != len(types):
            raise InvalidValueError(f"{job.title} must hold {len(types)} results")
        for output, (_, dtype), answer in zip(outputs, types, job.answers, strict=False):
            with np.errstate(over="ignore"):
                limits = bounds(answer.astype(dtype), spec.tolerance, spec.ulps)
            output["low"], output["high"] = map(stored, limits)
        inputs = [
            {"shape": shape, "dtype": array.dtype.name, "data": stored(array)}
            for shape, array in zip(shapes, given, strict=True)
        ]
        words = {
            key: getattr(job, key) for key in ("operator", "title", "refusal", "timed", "stream")
        }
        entries.append({**words, "function": name, "inputs": inputs, "outputs": outputs})

    _add_kernels(folder, dict(functions.values()), target)
    np.savez_compressed(folder / "arrays.npz", **arrays)
    manifest = {
        "version": FORMAT_VERSION,
        "target": target.kind.name,
        "python": python or _this_python(),
        "jobs": entries,
    }
    (folder / "manifest.json").write_text(json.dumps(manifest))


def _add_kernels(folder: Path, functions: dict[str, tirx.PrimFunc], target: Target) -> None:
    named = {
        name: s_tir.renew_defs(func).with_attr("global_symbol", name)
        for name, func in functions.items()
    }
    executable = build(tvm.IRModule(named), target)
    for module in device_modules(executable.mod):
        binary = nvcc(module.inspect_source("cuda"), str(target.attrs["arch"]))
        (folder / "kernels.fatbin").write_bytes(binary)
    library = link(executable)
    if library is None:
        raise SetupError(
            "a bundle needs a C compiler to link it, and neither gcc nor clang is on PATH"
        )
    (folder / "kernels.so").write_bytes(library)
