"""Generate text with distilgpt2, a token at a time.

    pip install ".[torch]" transformers
    python examples/generate.py "The best thing about compilers is" --precision bfloat16

One step of the model is compiled once, for a cache of any length. It takes a token and the keys
and values of those before it, and gives the next token's scores and the longer cache.
"""

import argparse
import time

import numpy as np
import torch
import transformers

import tvm_ext


class Step(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model.eval().requires_grad_(False)

    def forward(self, token, *cache):
        past = transformers.DynamicCache(list(zip(cache[::2], cache[1::2], strict=True)))
        result = self.model(input_ids=token, past_key_values=past, use_cache=True)
        layers = result.past_key_values.layers
        return result.logits, *(x for layer in layers for x in (layer.keys, layer.values))


def cache_of(config, length):
    shape = 1, config.n_head, length, config.n_embd // config.n_head
    return [np.zeros(shape, "float32") for _ in range(2 * config.n_layer)]


def compiled_step(model, precision):
    cache = list(map(torch.from_numpy, cache_of(model.config, 3)))
    length = torch.export.Dim("length", min=0)
    program = torch.export.export(
        Step(model),
        (torch.zeros(1, 1, dtype=torch.int64), *cache),
        dynamic_shapes=(None, tuple({2: length} for _ in cache)),
    )
    return tvm_ext.compile_model(program, precision=precision)


def continuation(step, config, prompt, count):
    """The likeliest token after `prompt`, and then the next, `count` times."""
    tokens, cache = list(prompt), cache_of(config, 0)
    for position in range(len(prompt) + count - 1):
        scores, *cache = step(np.array([[tokens[position]]], "int64"), *cache)
        if position == len(tokens) - 1:
            tokens.append(int(scores.argmax()))
    return tokens[len(prompt) :]


def main(argv=None):
    parser = argparse.ArgumentParser(description="Generate text with a GPT-2.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to add")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    args = parser.parse_args(argv)

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.GPT2LMHeadModel.from_pretrained(args.model, dtype=torch.float32)
    prompt = tokenizer.encode(args.prompt) or [model.config.bos_token_id]
    if not 0 < args.tokens <= model.config.n_positions - len(prompt):
        parser.error(f"--tokens must be from 1 to {model.config.n_positions - len(prompt)}")
    step = compiled_step(model, args.precision)
    start = time.perf_counter()
    tokens = continuation(step, model.config, prompt, args.tokens)
    seconds = (time.perf_counter() - start) / (len(prompt) + len(tokens) - 1)
    print(args.prompt + tokenizer.decode(tokens))
    print(f"\n{seconds * 1e3:.1f} ms for each token")


if __name__ == "__main__":
    main()
