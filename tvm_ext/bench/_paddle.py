"""Paddle as a peer, in a process of its own: version 2.6.2 needs an older NumPy than we do."""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import MissingFileError, SetupError

_WORKER = Path(__file__).with_name("_paddle_worker.py")
# Otherwise glibc hands each result's pages back, and the peer is timed on faulting them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


class PaddlePeer:
    """Holds one prepared call at a time. Each method raises `SetupError` if Paddle fails."""

    def __init__(self, process: "subprocess.Popen[str]", folder: Path) -> None:
        self._process, self._folder = process, folder
        self.version = self._ask(do="version")

    def _ask(self, **request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            print(json.dumps(request), file=self._process.stdin, flush=True)
            reply = json.loads(self._process.stdout.readline())
        except (OSError, ValueError):
            raise SetupError("its process ended without an answer") from None
        if "error" in reply:
            raise SetupError(reply["error"])
        return reply["result"]

    def run(self, operator: str, arguments: Mapping[str, Any]) -> list[np.ndarray]:
        """Prepare a call, with the arguments that our operator takes, and return its results."""
        arrays = {key: value for key, value in arguments.items() if isinstance(value, np.ndarray)}
        inputs, outputs = self._folder / "inputs.npz", self._folder / "outputs.npz"
        np.savez(inputs, allow_pickle=False, **arrays)
        attributes = {key: value for key, value in arguments.items() if key not in arrays}
        self._ask(
            do="run",
            operator=operator,
            attributes=attributes,
            inputs=str(inputs),
            outputs=str(outputs),
        )
        with np.load(outputs) as results:
            return list(results.values())

    def time_round(self) -> float:
        """Time the prepared call."""
        return float(self._ask(do="time"))


@contextlib.contextmanager
def start_paddle(python: str) -> Iterator[PaddlePeer]:
    """Start the peer in the interpreter `python`."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            [python, str(_WORKER)],
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.DEVNULL,
            text=True,
            env={**_KEEP_MEMORY, **os.environ},
        )
    except OSError as error:
        raise MissingFileError(f"cannot run the interpreter {python}: {error.strerror}") from None
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield PaddlePeer(process, Path(folder))
    finally:
        with contextlib.suppress(BrokenPipeError), process:  # which closes its pipes
            process.kill()
