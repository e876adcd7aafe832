"""The compiled model, and how one is made from its source or its file."""

import io
import numbers
import os
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tvm.target import Target

from .._files import PathLike, as_path, blame, check_destination, replacing
from .._interrupts import interruptible
from .._lock import COMPILING
from .._log import LOG
from .._threads import configure_threads
from .._tirkit import resolve_target
from ..errors import Error, InvalidTypeError, InvalidValueError, SetupError
from ..pipeline import FLOAT32, with_precision
from ..records import DatabaseLike, Recorder, open_winners
from ..runtime import (
    Built,
    LibraryError,
    as_object_file,
    build_model,
    can_link,
    gpu_for,
    in_memory,
    link,
    load_library,
    missing_cuda,
    trim_heap,
)
from ._archive import Code, Saved, read_archive, unpack_archive, write_archive
from ._cache import Cache, cache_key
from ._compatibility import incompatibility, needs
from ._effects import Keeper
from ._gpu_pool import GPUPool
from ._profile import Profile, Profiler
from ._recipe import Recipe, users_legalizers
from ._signature import Signature
from ._source import Source, SourceReader
from ._vm_pool import Observer, VMPool


class Model:
    """A compiled model. Get one from `compile_model` or `load_model`.

    Call it with arrays (NumPy's, or any DLPack producer's), by position or by name. A
    `<name>_lod` may be a list. The result is a new NumPy array, or a tuple of several. A CUDA
    model that is given an array on a GPU leaves its results there, for DLPack. Any number of
    threads may call it at once. It can be pickled, with its machine code. A PyTorch program that
    writes to an input writes to the array that it is given, and its buffers last from call to call.
    """

    def __init__(
        self,
        source: Source,
        needed: Mapping[str, Any],
        code: Built | Code,
        recipe: Recipe | None,
        threads: int | None = None,
        target: Target | None = None,
    ) -> None:
        self._recipe, self._threads, self._target = recipe, threads, target
        self._wider: Model | None = None
        self._source, self._needs, self._code = source, needed, code
        self._signature = source.signature
        self._keeper = Keeper(self._signature.effects) if any(self._signature.effects) else None
        self._incompatibility = incompatibility(
            needed, code.library if isinstance(code, Code) else None
        )
        if self._incompatibility is None:
            module = load_library(code.library) if isinstance(code, Code) else code.executable.jit()
            self._module = module
            self._run = self._pool(None)

    def _pool(self, observer: Observer | None) -> Callable[[list[Any], Any], Any]:
        weights: Any = self._code.constants
        if "gpu" in self._needs:
            return GPUPool(self._module, weights, observer)
        return VMPool(self._module, weights, self._threads, observer)

    @property
    def inputs(self) -> dict[str, Any]:
        """The inputs' types by name, in calling order. A dynamic dimension is -1."""
        return dict(self._signature.types)

    @property
    def output_names(self) -> list[str]:
        """The source's names for the results, in order."""
        return list(self._signature.output_names)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name!r}: {declared}" for name, declared in self.inputs.items())
        return f"<Model ({inputs}) -> {self.output_names}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(_run, args, kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Run the model on these inputs up to 20 times, and time each kernel.

        The result prints as a table. Its rows, the slowest first, have `name`, `shapes`, `calls`,
        `seconds` and `operations`.
        """
        return self._apply(_profile, args, kwargs)

    def _apply(self, action: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Any:
        if self._incompatibility is not None:
            raise SetupError(f"this machine cannot run the model's code: {self._incompatibility}")
        if "gpu" not in self._needs:
            return self._apply_on(None, action, args, kwargs)
        with gpu_for([*args, *kwargs.values()]) as gpu:
            return self._apply_on(gpu, action, args, kwargs)

    def _apply_on(
        self, gpu: Any, action: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]
    ) -> Any:
        arrays = self._signature.bind(args, kwargs, gpu)
        try:
            if self._keeper is None:
                return action(self, [*arrays.values()], gpu)
            if action is _profile:  # which changes nothing
                return action(self, [*arrays.values(), *self._keeper.state], gpu)
            given = dict(zip(arrays, args, strict=False)) | dict(kwargs)
            return self._keeper.call(lambda every: action(self, every, gpu), arrays, given)
        except (RuntimeError, ValueError, TypeError, MemoryError) as error:
            if (source := self._source.widened_for(error)) is None:
                raise _refusal(error, arrays) from error
        if self._wider is None:
            with COMPILING:  # one thread compiles it, and the others wait
                target = self._target or resolve_target("cuda" if gpu is not None else "llvm")
                self._wider = self._wider or _recompiled(
                    "the model", source.with_converters(), self._recipe, target, self._threads
                )
        return self._wider._apply(action, args, kwargs)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the machine code, the program and the weights to one file, for `load_model`.

        The file is replaced whole or not at all. Without a C compiler to link the machine code,
        this warns and leaves the code out, and `load_model` then recompiles. Code for another kind
        of machine needs a cross compiler.
        """
        path = as_path("file", file)
        check_destination(path)
        if (code := self._linked()) is None:
            warnings.warn(
                f"{path}: saving without machine code, so every load will recompile: linking "
                "needs a C compiler, and neither gcc nor clang is on PATH",
                RuntimeWarning,
                stacklevel=2,
            )
        with replacing(path) as archive:
            write_archive(archive, Saved(self._source, code, "gpu" in self._needs, self._recipe))

    def __reduce__(self) -> tuple[Any, ...]:
        saved = Saved(self._source, self._linked(), "gpu" in self._needs, self._recipe)
        write_archive(archive := io.BytesIO(), saved)
        return _unpickled, (archive.getvalue(), self._source.read, self._threads)

    def _linked(self) -> Code | None:
        if isinstance(self._code, Code):
            return self._code
        return _linked(self._code, self._needs)


def _linked(built: Built, needed: Mapping[str, Any]) -> Code | None:
    library = link(built.executable, needed["platform"])
    return None if library is None else Code(needed, library, built.constants, built.kernels)


def signature_of(model: Model | Source) -> Signature:
    return model._signature if isinstance(model, Model) else model.signature


def origin_of(model: Model) -> tuple[Any, Recipe]:
    """The source and the recipe that compile `model` again."""
    recipe = model._recipe or Recipe()
    recipe.check_legalizers()
    return model._source.with_converters(), recipe


def _run(model: Model, arrays: list[Any], gpu: Any) -> Any:
    return model._run(arrays, gpu)


def _profile(model: Model, arrays: list[Any], gpu: Any) -> Profile:
    profiler = Profiler(model._code.kernels, gpu)
    run = model._pool(profiler.observe)
    return profiler.measure(lambda: run(arrays, gpu))


def _refusal(error: Exception, arrays: Mapping[str, np.ndarray]) -> Error:
    shapes = ", ".join(f"{name!r} of shape {array.shape}" for name, array in arrays.items())
    # A dynamic dimension is named after its input and its axis.
    sizes = {f"{name}_{i}": str(n) for name, x in arrays.items() for i, n in enumerate(x.shape)}
    cause = re.sub(r"\w+", lambda word: sizes.get(word[0], word[0]), " ".join(str(error).split()))
    kind = type(error) if isinstance(error, Error) else InvalidValueError
    return kind(f"the model cannot run on {shapes}: {cause or type(error).__name__}")


def checked_threads(threads: Any) -> int | None:
    if threads is None:
        return None
    if isinstance(threads, bool) or not isinstance(threads, numbers.Integral):
        raise InvalidTypeError(f"threads must be an integer or None, not {type(threads).__name__}")
    if threads < 1:
        raise InvalidValueError(f"threads must be at least 1, not {threads}")
    return min(int(threads), os.cpu_count() or 1)


@interruptible()
def compile_source(
    source: Source,
    target: Target,
    database: DatabaseLike | None = None,
    dump: PathLike | None = None,
    threads: int | None = None,
    cache: Cache | None = None,
    precision: str = FLOAT32,
) -> Model:
    needed = needs(target)
    runs_here = incompatibility(needed) is None

    def built(finish: Any) -> tuple[Built, Recipe]:
        configure_threads(threads or 1)
        winners = open_winners(database)
        recorder = None if winners is None else Recorder(winners)
        with COMPILING:
            legalizers = users_legalizers(mod := source.to_relax())
            made = build_model(with_precision(mod, precision), target, recorder, dump, finish)
            del mod  # and its weights with it
        trim_heap()
        return made, Recipe(() if recorder is None else recorder.records, legalizers, precision)

    if cache is not None and runs_here and (key := cache_key(source, target, database, precision)):
        entry = cache.get(key) if dump is None else None
        try:
            if entry is None and can_link():
                made, recipe = built(as_object_file)
                if code := _linked(made, needed):
                    cache.put(key, code, recipe)
                    entry = code, recipe
                del made
            if entry is not None:
                return Model(source, needed, *entry, threads, target)
            LOG.info("the code is not cached: there is no C compiler to link it")
        except LibraryError as error:
            warnings.warn(f"the compiled model is not cached: {error}", RuntimeWarning, 3)
    finish = in_memory if runs_here else lambda library, _: library
    return Model(source, needed, *built(finish), threads, target)


def _recompiled(
    name: str, source: Source, recipe: Recipe | None, target: Target, threads: int | None
) -> Model:
    """`source`, compiled as it was the first time. It keeps the records that do not apply here."""
    recipe = recipe or Recipe()
    recipe.check_legalizers()
    database = recipe.database(name)
    model = compile_source(source, target, database, threads=threads, precision=recipe.precision)
    model._recipe = (model._recipe or recipe)._replace(tuning=recipe.tuning)
    return model


def open_model(path: Path, read_source: SourceReader, threads: int | None = None) -> Model:
    """The saved model at `path`, compiled anew for this host if its code cannot run here."""
    saved = read_archive(path, read_source)
    with blame(path):
        return _restored(str(path), saved, threads)


def _unpickled(archive: bytes, read_source: SourceReader, threads: int | None) -> Model:
    contents = unpack_archive(io.BytesIO(archive), len(archive), read_source)
    return _restored("a pickled model", contents, threads)


def _restored(name: str, saved: Saved, threads: int | None) -> Model:
    source, code, is_for_gpu, recipe = saved
    reason = "it is absent" if code is None else incompatibility(code.needs, code.library)
    if code is not None and code.constants is None:
        reason = reason or "its weights are absent"
    if code is not None and reason is None:
        try:
            return Model(source, code.needs, code, recipe, threads)
        except SetupError as error:
            reason = str(error)
    source = source.with_converters()
    if recipe is not None:
        recipe.check_legalizers()
    notes = [f"{name}: recompiling, because the machine code does not fit: {reason}."]
    if lack := missing_cuda() if is_for_gpu else None:
        notes.append(f"It was a CUDA model and is now a CPU model, as {lack}.")
    if recipe is None:
        notes.append(
            "An earlier release wrote it, with no record of its tuning or of your converters, so "
            "it gets the default schedules and the converters that are registered now."
        )
    warnings.warn(" ".join(notes), RuntimeWarning, stacklevel=4)
    target = resolve_target("cuda" if is_for_gpu and not lack else "llvm")
    return _recompiled(name, source, recipe, target, threads)
