"""A seeded sample of what `tests/fuzzing/fuzz.py` does for minutes."""

import pytest

from tests.fuzzing.targets import TARGETS

from .cases import CASES


@pytest.mark.parametrize(
    ("reader", "trials"),
    [
        ("json", 500),
        ("pdmodel", 500),
        ("pdiparams", 300),
        ("saved", 60),
        ("quantized", 300),
        ("tar", 300),
        ("zip", 300),
        ("cache", 300),
        ("onnx", 300),
    ],
)
def test_a_damaged_file_gives_a_result_or_a_refusal(reader, trials, tmp_path):
    TARGETS[reader](tmp_path, []).try_a_sample(trials)


@pytest.mark.parametrize(("reader", "version"), [("json", 3), ("pdmodel", 2)])
def test_a_damaged_use_of_any_operator_does_too(reader, version, exported, tmp_path):
    folders = [exported(version, name) for name in CASES if version in CASES[name].versions]
    TARGETS[reader](tmp_path, folders).try_a_sample(200)
