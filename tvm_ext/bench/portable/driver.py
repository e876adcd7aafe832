"""A whole run of a bundle: its jobs, then the same under compute-sanitizer, within a time limit.

The jobs run in a worker process. A fault on a GPU spoils its process for good, so after a failure
the next job gets a new one.
"""

import argparse
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

FORMAT_VERSION = 2
RESULT, CANNOT_RUN = "result: ", 2  # how a worker's line starts, and its status
READY = "ready\n"  # a worker's line once it has used the device
# What compute-sanitizer says of itself, and not of a kernel.
_REFUSAL = re.compile(
    r"========= .*(not supported|unsupported|internal sanitizer error|failed to initialize)", re.I
)
_SECONDS = 450
_JOB_SECONDS = 90
_SANITIZERS = ("memcheck", "racecheck")
_SANITIZED_SHARE = 0.4  # of the time


class CannotRunError(Exception):
    """The bundle does not fit this machine."""


def _lines(command: Sequence[str], deadline: float) -> Iterator[str | None]:
    """What a process prints, and last its status. None means that its time ran out."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        waiting: queue.SimpleQueue[str] = queue.SimpleQueue()

        def read() -> None:
            for line in process.stdout or ():
                waiting.put(line)
            waiting.put(f"exit: {process.wait()}")

        threading.Thread(target=read, daemon=True).start()
        try:
            line = ""
            while not line.startswith("exit: "):
                line = waiting.get(timeout=max(min(deadline - time.time(), _JOB_SECONDS), 0))
                yield line
        except queue.Empty:
            yield None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)  # a sanitizer has a child


def _results(
    command: Sequence[str], numbers: Sequence[int], deadline: float, is_sanitized: bool
) -> Iterator[dict[str, Any]]:
    """A result for each job that there is time for."""
    left = list(numbers)
    while left and time.time() < deadline:
        notes: list[str] = []
        is_ready = False
        for line in _lines([*command, ",".join(map(str, left))], deadline):
            if line == READY:
                is_ready = True
            elif line is not None and _REFUSAL.match(line):
                raise CannotRunError(line.strip("= \n"))
            elif line is not None and line.startswith(RESULT):
                result = json.loads(line.removeprefix(RESULT))
                findings, notes = [note for note in notes if note.startswith("========= ")], []
                fault = " ".join([*findings[:6], result["fault"] or ""]).strip() or None
                yield {**result, "number": left.pop(0), "fault": fault}
                if result.get("is_spoilt"):
                    break
            elif line == f"exit: {CANNOT_RUN}":
                raise CannotRunError(" ".join(notes))
            elif line is None or line.startswith("exit: "):
                if left and time.time() < deadline:
                    cause = "it hung" if line is None else f"its process ended ({line})"
                    if is_sanitized and not is_ready:
                        raise CannotRunError(f"{cause} before any job {' '.join(notes[-3:])}")
                    yield {"number": left.pop(0), "fault": f"{cause} {' '.join(notes[-3:])}"}
            elif "COMPUTE-SANITIZER" not in line and "SUMMARY" not in line:
                notes.append(line.strip())


def _show(job: dict[str, Any], result: dict[str, Any]) -> None:
    title = f"{job['operator']}, {job['title']}"
    if result["fault"] is not None:
        print(f"FAILED {title}: {result['fault']}", flush=True)
    elif "report" in result:
        print(title, *result["report"], sep="\n  ", flush=True)


def _run(folder: Path, seconds: float, output: Path) -> int:
    manifest = json.loads((folder / "manifest.json").read_text())
    if manifest["version"] != FORMAT_VERSION:
        raise CannotRunError(f"it has version {manifest['version']}, not {FORMAT_VERSION}")
    python = "{}.{}".format(*sys.version_info)
    if manifest["python"] != python:
        raise CannotRunError(
            f"it is for Python {manifest['python']}: export with --python {python}"
        )
    jobs, end = manifest["jobs"], time.time() + seconds
    worker = [sys.executable, *["-S"] * sys.flags.no_site, str(folder / "run.py"), "--jobs"]
    sanitizer = shutil.which("compute-sanitizer") if manifest["target"] == "cuda" else None
    passes = {"checks": (worker, seconds * (1 - _SANITIZED_SHARE if sanitizer else 1))}
    for tool in _SANITIZERS if sanitizer else ():
        command = [str(sanitizer), "--tool", tool, *worker[:-1], "--untimed", "--jobs"]
        passes[tool] = command, seconds

    found: dict[str, list[dict[str, Any]]] = {name: [] for name in passes}
    refusals: dict[str, str] = {}

    def write() -> None:
        summary = {"version": FORMAT_VERSION, "jobs": len(jobs), "refused": refusals}
        output.write_text(json.dumps(summary | found, indent=1))

    for turn, (name, (command, limit)) in enumerate(passes.items()):
        numbers = [n for n, job in enumerate(jobs) if not turn or not job["timed"]]
        # Each sanitizer gets an equal share of what is left.
        limit = (end - time.time()) / (len(passes) - turn) if turn else limit
        try:
            for result in _results(command, numbers, time.time() + limit, bool(turn)):
                job = jobs[result.pop("number")]
                found[name].append({"operator": job["operator"], "title": job["title"], **result})
                _show(job, result)
                write()
        except (CannotRunError, OSError) as error:
            if not turn:
                raise
            refusals[name] = str(error).strip()
            print(f"compute-sanitizer's {name} cannot run here, so it is left out: {error}")
            write()
            continue
        passed = sum(result["fault"] is None for result in found[name])
        late = len(numbers) - len(found[name])
        label = f"under {name}" if turn else f"on {manifest['target']}"
        print(
            f"{passed} of {len(numbers)} checks passed {label}"
            + f"; no time for {late}" * bool(late)
        )
    if manifest["target"] == "cuda" and not sanitizer:
        print("compute-sanitizer is not on PATH, so nothing ran under it")
    print(f"the results are in {output}")
    failed = any(result["fault"] for results in found.values() for result in results)
    return int(failed or len(found["checks"]) < len(jobs))


def main(folder: Path) -> int:
    parser = argparse.ArgumentParser(description="Check and time the kernels of this bundle.")
    parser.add_argument(
        "--seconds", type=float, default=_SECONDS, help="the limit for the whole run"
    )
    parser.add_argument("--output", type=Path, default=Path("results.json"))
    parser.add_argument("--jobs", help=argparse.SUPPRESS)
    parser.add_argument("--untimed", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    try:
        if args.jobs is None:
            return _run(folder, args.seconds, args.output)
        from .worker import work

        work(folder, list(map(int, args.jobs.split(","))), not args.untimed)
        return 0
    except (CannotRunError, ImportError, OSError, KeyError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:600]
        print(
            cause if args.jobs else f"cannot run {folder}: {cause}",
            file=sys.stdout if args.jobs else sys.stderr,
        )
        return CANNOT_RUN
