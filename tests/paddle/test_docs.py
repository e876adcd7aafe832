import re
from pathlib import Path

import numpy as np

from tvm_ext import compile_model

from .writers import pir_op, save_pir

ROOT = Path(__file__).parents[2]


def test_the_example_converter_gives_the_right_answer(tmp_path):
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], {})
    shape = [-1, 3, 224, 224]
    data, fetch = pir_op("1.data", [], {1: shape}, name="x"), pir_op("1.fetch", [2], {}, name="y")
    stanh = pir_op("1.stanh", [1], {2: shape}, scale_a=0.5, scale_b=2.0)
    x = np.ones((1, 3, 224, 224), "float32")
    y = compile_model(save_pir(tmp_path, [data, stanh, fetch]))(x=x)
    np.testing.assert_allclose(y, 2 * np.tanh(0.5), rtol=1e-3)
