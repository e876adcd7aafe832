"""Whole networks, against their own frameworks: in Python, on the command line, and once saved."""

from pathlib import Path

import numpy as np
import pytest

from tests.frontends.comparing import check

pytestmark = pytest.mark.full


def test_minilm(tmp_path):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    file = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(0, 30_000, (2, 37))
    mask = (np.arange(37) < np.int64([[37], [20]])).astype("int64")
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    check(file, file, inputs, onnxruntime.InferenceSession(file).run(None, inputs)[0], tmp_path)
