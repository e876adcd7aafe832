"""Who won: the names of the user's rules, a search with new ones, and `compare`'s verdicts."""

import functools

import numpy as np
import pytest
from tvm.s_tir import meta_schedule as ms

import tvm_ext
from tvm_ext.tuning import compare
from tvm_ext.tuning._rematch import verdicts

from .programs import scaled, scaling, trials_in


def split_by(factor, sch, block):
    if loops := sch.get_loops(block):
        sch.split(loops[-1], [None, factor])
    return [sch]


def idle(sch, block):
    return [sch]


def test_a_new_rule_is_searched_in_a_full_folder_and_is_named(tmp_path, clock):
    def after(*rules):
        report = tvm_ext.tune(scaling(36), trials=1, database=tmp_path, rules=rules)
        return report.kernels[0]

    assert len(after().trials) == 1
    seven = functools.partial(split_by, 7)
    result = after(ms.schedule_rule.AddRFactor(), idle, seven)
    assert len(result.trials) == 2 and result.note == "made by split_by"
    assert [row["source"] for row in trials_in(tmp_path)] == ["default", "rules: split_by"]
    assert "split_by" in str(compare([tmp_path]))
    assert len(after(seven).trials) == 2  # the same space
    assert len(after(functools.partial(split_by, 5)).trials) == 3  # edited


def test_compare_times_the_winners_again(tmp_path, clock):
    """The second run's winner was twice as fast as the default, and the clock has changed."""
    folders = [tmp_path / "default", tmp_path / "tuned"]
    tvm_ext.tune(scaling(), trials=2, database=folders[1], progress=False)
    clock.ratio = 2
    tvm_ext.tune(scaling(), trials=1, database=folders[0], progress=False)

    def shown(**options):
        return str(compare(folders, **options)).splitlines()[1:]

    assert "fastest" in shown()[0] and "0.50" in shown()[1] and "slower" in shown()[1]
    clock.ratio = 0.99
    assert all("within the noise" in row for row in shown())
    assert not any("noise" in row for row in shown(timed=False))


@pytest.mark.parametrize(
    ("times", "said"),
    [
        ([[1, 1.1, 1], [1.2, 1.3, 1.2]], ["fastest", "slower"]),
        ([[1, 1.25, 1], [1.2, 1.3, 1.2], [2, 2, 2]], [*["within the noise"] * 2, "slower"]),
    ],
)
def test_times_that_overlap_have_no_winner(times, said):
    assert [outcome.verdict for outcome in verdicts(times)] == said


def test_a_jit_function_is_tuned_with_its_arguments(tmp_path, clock):
    f, x = tvm_ext.jit(scaled), np.arange(35, dtype="float32")
    seven = [functools.partial(split_by, 7)]
    with pytest.raises(tvm_ext.Error, match=r"f\.tensors"):
        tvm_ext.tune(f, trials=2, database=tmp_path)
    tvm_ext.tune(f.tensors(x), trials=2, database=tmp_path, rules=seven, progress=False)
    winner = tvm_ext.default_schedule(f.tensors(x), database=tmp_path)
    assert "factors=[None, 7]" in str(winner.trace)
    assert "factors=[None, 7]" not in str(tvm_ext.default_schedule(f.tensors(x)).trace)
    assert "tuned" in tvm_ext.explain(f.tensors(x), database=tmp_path)
    np.testing.assert_array_equal(tvm_ext.jit(scaled, database=tmp_path)(x), 2 * x)
