"""Samples of the differential fuzzer."""

from collections import Counter

import pytest

from .fuzz import FAILURES, run_seed


@pytest.mark.parametrize(
    "seeds", [range(300), pytest.param(range(300, 10_000), marks=pytest.mark.full)], ids=str
)
def test_ours_is_never_wrong(seeds):
    found = [(seed, label) for seed in seeds for label in run_seed(seed, seed % 20 == 0)]
    assert [(seed, label) for seed, label in found if label in FAILURES] == []
    # The programs exercise the primitive, and the check can tell right from wrong.
    counts = Counter(label for _, label in found)
    assert counts["ours: right"] > 0.7 * len(seeds)
    assert counts["stock: wrong"] > 0.02 * len(seeds)
