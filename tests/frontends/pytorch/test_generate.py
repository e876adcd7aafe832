import runpy

import pytest

from tests.helpers import ROOT

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install '.[torch]'")
transformers = pytest.importorskip("transformers")


def test_the_example_generates_what_transformers_does():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=90, n_positions=32, n_embd=32, n_layer=1, n_head=2, initializer_range=0.5
    )
    model = transformers.GPT2LMHeadModel(config).eval()
    example = runpy.run_path(str(ROOT / "examples" / "generate.py"))
    step = example["compiled_step"](model, "float32")
    want = model.generate(torch.tensor([[3, 14, 15]]), max_new_tokens=8, do_sample=False)
    assert example["continuation"](step, config, [3, 14, 15], 8) == want[0, 3:].tolist()
