"""What a bundle checks and times."""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ..errors import InvalidValueError, MissingFileError
from ..testing import SPECS, Sample, answer, random_boxes, samples, with_nonfinite
from ._workloads import WORKLOADS

# A stream repeats this many elements, so that a bundle stays small and every answer is checked.
TILE = 4096
_IMAGES = 8


class Job(NamedTuple):
    """One call of an operator, with its answers or the words of its refusal."""

    operator: str
    title: str
    sample: Sample
    answers: Sequence[np.ndarray] = ()
    refusal: str | None = None
    timed: bool = False
    # For a stream: the shape to which an input, by its number, is repeated. The result is too.
    repeated: Mapping[int, tuple[int, ...]] = MappingProxyType({})
    stream: bool = False


def _answers(operator: str, sample: Sample) -> list[np.ndarray]:
    return answer(SPECS[operator].reference, sample).results


def _job(operator: str, title: str, sample: Sample, **options: Any) -> Job:
    return Job(operator, title, sample, _answers(operator, sample), **options)


def table_jobs(operator: str, rng: np.random.Generator) -> Iterator[Job]:
    """The samples of the operator's row in `tvm_ext.testing.SPECS`."""
    spec = SPECS[operator]
    for dtype in spec.dtypes:
        for sample in (s for s in samples(spec, dtype, rng) if not s.optional):
            title = f"{dtype}, {[list(array.shape) for array in sample.arrays()]}"
            yield _job(operator, title, sample)
            is_small = all(array.size < 10**5 for array in sample.arrays())
            if is_small and (spoilt := with_nonfinite(spec, sample, rng)) is not None:
                yield _job(operator, f"{title}, non-finite", spoilt)


def edge_jobs() -> Iterator[Job]:
    """Bad data, which must raise, and the values that fast math gets wrong."""
    boxes, im_info = np.full((5, 4), 999, "float32"), np.array([[500, 500, 1.6]] * 2, "float32")
    lod, label = np.array([0, 9, 5]), np.array([[0], [1], [2], [3], [4]])
    for operator, arguments, refusal in [
        ("box_clip", (boxes, im_info, lod), "lod must not decrease"),
        ("bipartite_match", (boxes, lod), "lod must not decrease"),
        ("bpr_loss", (boxes, label), "label is out of range"),
    ]:
        yield Job(operator, refusal, Sample(arguments, {}), refusal=refusal)
    yield _job("box_clip", "a quotient of exactly 312.5", Sample((boxes, im_info), {}))
    yield _job("cbrt", "subnormals", Sample((np.array([1e-45, -1e-40], "float32"),), {}))


def recorded_jobs(folder: Path) -> Iterator[Job]:
    """Calls recorded in `.npz` files: `in_<argument>`, `out_<number>`, and `meta` as JSON."""
    paths = sorted(folder.glob("*.npz"))
    if not paths:
        raise MissingFileError(f"cases: {folder} holds no .npz file")
    for path in paths:
        try:
            with np.load(path) as case:
                meta = json.loads(str(case["meta"]))
                inputs = {key[3:]: case[key] for key in case if key.startswith("in_")}
                answers = [case[f"out_{i}"] for i in range(sum(k[:4] == "out_" for k in case))]
            if meta["op"] not in SPECS:
                raise ValueError(f"there is no operator {meta['op']!r}")
            yield Job(meta["op"], path.name, Sample((), inputs | meta["attrs"]), answers)
        except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise InvalidValueError(f"{path} is not a recorded case: {error}") from None


def stream_jobs(elements: int, rng: np.random.Generator) -> Iterator[Job]:
    """The operators that memory limits, on `elements` floats."""
    title = f"{elements} elements"
    options: dict[str, Any] = {"timed": True, "stream": True}
    x = rng.uniform(-1000, 1000, TILE).astype("float32")
    yield _job("cbrt", title, Sample((x,), {}), repeated={0: (elements,)}, **options)
    fill = Sample(([elements], "float32", 1.5), {})
    yield Job("fill_constant", title, fill, [np.full(TILE, 1.5, "float32")], **options)

    rows, boxes = elements // 4, random_boxes(rng, (TILE // 4,), "float32", 800)
    im_info = np.array([[600, 700, 1]] * _IMAGES, "float32")
    answers = _answers("box_clip", Sample((boxes, im_info), {}))
    lod = np.sort([0, rows, *rng.integers(0, rows, _IMAGES - 1)])
    for kind, arguments, shape in [
        ("dense", (boxes, im_info), (_IMAGES, rows // _IMAGES, 4)),
        ("by lod", (boxes, im_info, lod), (rows, 4)),
    ]:
        sample = Sample(arguments, {})
        yield Job("box_clip", f"{title}, {kind}", sample, answers, repeated={0: shape}, **options)


def workload_jobs(operator: str, rng: np.random.Generator) -> Iterator[Job]:
    """`tvm-ext bench`'s workloads, for the operators whose blocks work together."""
    if operator in ("bipartite_match", "bpr_loss", "multiclass_nms"):
        for workload in (w for w in WORKLOADS if w.operator == operator):
            sample = Sample((), workload.arguments(rng, 1))
            yield _job(operator, workload.title, sample, timed=True)
