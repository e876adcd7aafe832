"""How the processor time to read, print and convert a Paddle model grows with its length.

    python scripts/bench_long_programs.py resnet50/inference.json
    python scripts/bench_long_programs.py resnet50/inference.pdmodel --copies 30

The long program is the model several times over, each copy with its own inputs, weights and
outputs. The model must have no control flow.
"""

import argparse
import gc
import json
import tempfile
import time
from pathlib import Path

from tvm_ext.paddle import from_paddle, load
from tvm_ext.paddle.formats.messages import CLASSES
from tvm_ext.paddle.summary import summarize


def repeat_json(data, prefixes):
    root = json.loads(data)
    ops = root["program"]["regions"][0]["blocks"][0]["ops"]
    text, span = json.dumps(ops), data.count(b'"%"')
    ops.clear()
    for index, prefix in enumerate(prefixes):

        def rename(node, offset=index * span, prefix=prefix):
            if node.get("%"):
                node["%"] += offset
            elif node.get("#") == "p":
                node["A"][3] = prefix + node["A"][3]
            elif node.get("N") == "name":
                node["AT"]["D"] = prefix + node["AT"]["D"]
            return node

        ops += json.loads(text, object_hook=rename)
    return json.dumps(root).encode()


def repeat_pdmodel(data, prefixes):
    long = CLASSES["Block"]()
    for prefix in map(str.encode, prefixes):
        [block] = CLASSES["Program"].FromString(data).blocks
        for variable in block.variables:
            variable.name = prefix + variable.name
        for slot in (slot for op in block.operators for slot in (*op.inputs, *op.outputs)):
            slot.variables[:] = [prefix + name for name in slot.variables]
        long.MergeFrom(block)
    return CLASSES["Program"](blocks=[long]).SerializeToString()


def write_copies(model, copies, folder):
    # Weights are stored in the order of their names, which these prefixes keep.
    prefixes = [f"copy{index:05}_" for index in range(copies)]
    repeat = repeat_json if model.suffix == ".json" else repeat_pdmodel
    path = Path(folder, model.name)
    path.write_bytes(repeat(model.read_bytes(), prefixes))
    with path.with_suffix(".pdiparams").open("wb") as file:
        file.writelines([model.with_suffix(".pdiparams").read_bytes()] * copies)
    return path


def best_time(step, rounds):
    times = []
    for _ in range(rounds):
        gc.collect()
        start = time.process_time()
        step()
        times.append(time.process_time() - start)
    return min(times)


def measure(model, copies, rounds):
    with tempfile.TemporaryDirectory() as folder:
        path = write_copies(model, copies, folder)
        program = load(path)
        steps = {
            "read": lambda: load(path),
            "print": lambda: str(program) + summarize(program),
            "convert": lambda: from_paddle(program),
        }
        times = {name: best_time(step, rounds) for name, step in steps.items()}
    return {"operations": len(program.block.operations), **times}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path, help="a .json or .pdmodel file")
    parser.add_argument("--copies", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    short, long = (measure(args.model, copies, args.rounds) for copies in (1, args.copies))
    print(f"{'(seconds)':10} {'1 copy':>9} {f'{args.copies} copies':>10} {'ratio':>6}")
    for name in short:
        print(f"{name:10} {short[name]:9.4g} {long[name]:10.5g} {long[name] / short[name]:6.1f}")


if __name__ == "__main__":
    main()
