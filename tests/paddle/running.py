"""Compares compiled models with Paddle's recorded answers."""

import numpy as np


def check_run(model, record, tolerance):
    """Compare with a `run_N.npz`. Gives the largest error, relative to the largest output."""
    with np.load(record) as arrays:
        inputs = {name: arrays[name] for name in arrays if not name.startswith("out_")}
        expected = [arrays[f"out_{i}"] for i in range(len(arrays) - len(inputs))]
    errors, result = [], model(**inputs)
    results = result if len(expected) > 1 else [result]
    for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"output {index}"
        error = np.abs(ours.astype("float64") - theirs).max() / (np.abs(theirs).max() or 1)
        assert error <= (tolerance if theirs.dtype.kind == "f" else 0), f"output {index}"
        errors.append(error)
    return max(errors)
