import runpy

import numpy as np

from tests.helpers import ROOT
from tvm_ext.testing import SPECS


def run_example(name):
    return runpy.run_path(str(ROOT / "examples" / name))["main"]()


def test_ssd_targets_decode_back_to_their_ground_truth():
    truth, labels, priors, classes, targets = run_example("ssd_assign_targets.py")
    assert [set(row) for row in classes] == [{0, 7, 12}, {0, 3}]
    boxes = SPECS["box_coder"].reference(
        priors, [0.1, 0.1, 0.2, 0.2], targets, "decode_center_size"
    )
    for box, label in zip(truth, labels, strict=True):
        assert np.abs(boxes[classes == label] - box).max() < 1e-5


def test_ssd_postprocessing_finds_each_object_once():
    out, index, counts = run_example("ssd_postprocess.py")
    assert (counts.tolist(), index[0, :3].tolist()) == ([2], [22, 66, -1])
    np.testing.assert_allclose(out[0, 0, [0, 2, 3, 4, 5]], [1, 0.2, 0.2, 0.5, 0.5], 1e-6)


def test_an_operator_of_your_own():
    assert run_example("own_operator.py").tolist() == [-4, 3]
