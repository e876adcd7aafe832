"""Compares compiled models with Paddle's recorded answers."""

import numpy as np
import pytest


def in_each_version(versions, slow=()):
    """Parametrize by name and version. The quick tests take one version of a name, in turns."""
    cases = [
        pytest.param(name, v, marks=[pytest.mark.full] * (name in slow or v != own[i % len(own)]))
        for i, (name, own) in enumerate(versions.items())
        for v in own
    ]
    return pytest.mark.parametrize(("name", "version"), cases)


def check_run(model, record, tolerance):
    """Compare with a `run_N.npz`. Gives the largest error, relative to the largest output."""
    with np.load(record) as arrays:
        inputs = {name: arrays[name] for name in arrays if not name.startswith("out_")}
        expected = [arrays[f"out_{i}"] for i in range(len(arrays) - len(inputs))]
    errors, result = [], model(**inputs)
    results = result if len(expected) > 1 else [result]
    for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        where, finite = f"output {index}", np.isfinite(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        exact = ~finite if theirs.dtype.kind == "f" else finite
        np.testing.assert_array_equal(ours[exact], theirs[exact], where)
        ours, theirs = (array[finite].astype("float64") for array in (ours, theirs))
        error = np.abs(ours - theirs).max(initial=0) / (np.abs(theirs).max(initial=0) or 1)
        assert error <= tolerance, f"{where} is off by {error:.2g}"
        errors.append(error)
    return max(errors)
