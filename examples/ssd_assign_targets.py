"""SSD's training targets: match prior boxes to ground truth, and encode each match's offsets.

All of it is one compiled function, of our operators and stock TE.
"""

import numpy as np
from tvm import te, tirx, topi

import tvm_ext

VARIANCE = [0.1, 0.1, 0.2, 0.2]


def assign_targets(features, image, truth, labels, lod):
    """For each image and prior box: the class (0 for background) and the offsets to regress."""
    grid, _ = topi.vision.prior_box(features, image, [60.0], [111.0], [2.0], flip=True, clip=True)
    priors = topi.reshape(grid, (grid.shape[0] * grid.shape[1] * grid.shape[2], 4))
    iou = topi.vision.iou_similarity(truth, priors)
    matched, _ = topi.vision.bipartite_match(iou, lod, "per_prediction", 0.5)
    offsets = topi.vision.box_coder(priors, VARIANCE, truth)

    def of_match(n, p, value, background):
        row = lod[n] + matched[n, p]  # a match counts from its image's first row
        return tirx.if_then_else(matched[n, p] >= 0, value(row), background)

    classes = te.compute(matched.shape, lambda n, p: of_match(n, p, lambda row: labels[row], 0))
    targets = te.compute(
        (*matched.shape, 4), lambda n, p, k: of_match(n, p, lambda row: offsets[row, p, k], 0.0)
    )
    return priors, classes, targets


def main():
    features, image = np.zeros((2, 8, 19, 19), "float32"), np.zeros((2, 3, 300, 300), "float32")
    truth = np.float32([[0.1, 0.1, 0.3, 0.3], [0.5, 0.4, 0.9, 0.6], [0.3, 0.3, 0.6, 0.65]])
    labels = np.int32([7, 12, 3])
    lod = [0, 2, 3]  # two objects in the first image, one in the second
    priors, classes, targets = tvm_ext.jit(assign_targets)(features, image, truth, labels, lod)
    for label in labels:
        print(f"class {label}: {np.count_nonzero(classes == label)} of {len(priors)} prior boxes")
    return truth, labels, priors, classes, targets


if __name__ == "__main__":
    main()
