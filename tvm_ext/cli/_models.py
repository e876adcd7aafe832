"""From a command's MODEL to a model that takes its inputs."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from .._tirkit import resolve_target
from ..errors import InvalidValueError
from ..pipeline import FLOAT32
from ._progress import progress

if TYPE_CHECKING:
    from ..frontends import ModelSource
    from ..model import Model


def open_argument(args: argparse.Namespace) -> "Model | ModelSource":
    """A saved model, loaded, or else the source that `args.model` names."""
    from ..frontends import load_model, open_source
    from ..model import is_saved_model

    with progress("loading"):
        if is_saved_model(args.model):
            if args.database is not None or args.precision != FLOAT32:
                option = "--precision" if args.database is None else "--database"
                raise InvalidValueError(f"{option} is for a compile, and this model is compiled")
            return load_model(args.model, threads=args.threads)
        return open_source(args.model)


def names_of(opened: "Model | ModelSource") -> tuple[list[str], list[str]]:
    """Of the inputs that a call needs, and of the outputs."""
    from ..model import signature_of

    signature = signature_of(opened)
    return signature.required, list(signature.output_names)


def outputs_for(
    opened: "Model | ModelSource", inputs: Mapping[str, np.ndarray], args: argparse.Namespace
) -> tuple[np.ndarray, ...]:
    """A source is compiled for the shapes of `inputs`, once they have been checked."""
    from ..model import Model, checked_threads, compile_source, open_cache

    if not isinstance(opened, Model):
        inputs = opened.signature.bind((), inputs)
        source = opened.with_shapes({name: x.shape for name, x in inputs.items()})
        threads, cache = checked_threads(args.threads), open_cache(args.cache)
        with progress("compiling"):
            opened = compile_source(
                source, resolve_target("llvm"), args.database, None, threads, cache, args.precision
            )
    result = opened(**inputs)
    return result if isinstance(result, tuple) else (result,)
