"""Run by an interpreter that has Paddle: `export.py FOLDER [NETWORK...]`.

It saves each of `cases.py`, or else each named network of `paddle.vision.models`, in a folder of
its own, with `run_N.npz` (inputs, and Paddle's outputs) and `printed.txt` (Paddle's listing).
"""

import sys
import traceback
from pathlib import Path

import cases
import numpy as np
import paddle

VERSION = int(paddle.__version__.split(".")[0])


def record(folder, feeds):
    """Run the saved files, and not the program in memory: they are what tvm_ext gets."""
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.scope_guard(paddle.static.Scope()):
        program, _, fetches = paddle.static.load_inference_model(
            str(folder / "inference"), executor
        )
        (folder / "printed.txt").write_text(str(program))
        for index, feed in enumerate(feeds):
            outputs = executor.run(program, feed=feed, fetch_list=fetches)
            named = {f"out_{i}": output for i, output in enumerate(outputs)}
            np.savez(folder / f"run_{index}.npz", **feed, **named)


def save_static(folder, build):
    paddle.enable_static()
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.scope_guard(paddle.static.Scope()):
        with paddle.static.program_guard(main, startup):
            ports = build(paddle)
        if ports is None:
            return False
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        paddle.static.save_inference_model(
            str(folder / "inference"), *ports, executor, program=main
        )
    return True


def export_case(folder, case):
    def build(p):
        inputs = [
            p.static.data(f"x{i}", [max(n, -1) for n in shape], case.dtype)
            for i, shape in enumerate(case.shapes)
        ]
        outputs = case.build(p, *inputs)
        return inputs, outputs if isinstance(outputs, list) else [outputs]

    def sample(shape, growth):
        values = np.random.standard_normal([n if n >= 0 else growth - n for n in shape])
        return np.asarray(values * (100 if "int" in case.dtype else 1), case.dtype)

    save_static(folder, build)
    record(folder, [{f"x{i}": sample(s, g) for i, s in enumerate(case.shapes)} for g in (0, 3)])


def export_unrun(folder, build):
    if save_static(folder, build):
        record(folder, [])


def export_network(folder, name):
    paddle.disable_static()
    network = getattr(paddle.vision.models, name)()
    for layer in network.sublayers():
        if isinstance(layer, paddle.nn.BatchNorm2D):
            ranges = [(-0.3, 0.3), (0.6, 1.6), (0.4, 1.0), (-0.3, 0.3)]
            tensors = [layer._mean, layer._variance, layer.weight, layer.bias]
            for tensor, bounds in zip(tensors, ranges, strict=True):
                tensor.set_value(np.random.uniform(*bounds, tensor.shape).astype("float32"))
    network.eval()
    spec = paddle.static.InputSpec([None, 3, None, None], "float32", "x0")
    paddle.jit.save(network, str(folder / "inference"), input_spec=[spec])
    shapes = [(2, 3, 33, 47), (1, 3, 64, 64), (1, 3, 224, 224)]
    record(folder, [{"x0": np.random.standard_normal(s).astype("float32")} for s in shapes])


def main(root, *networks):
    jobs = [(export_network, name, name) for name in networks or ["resnet18"]]
    if not networks:
        jobs += [(export_case, n, c) for n, c in cases.CASES.items() if VERSION in c.versions]
        jobs += [(export_unrun, name, build) for name, build in cases.UNRUN.items()]
    for export, name, what in jobs:
        folder = Path(root, name)
        folder.mkdir()
        np.random.seed(0)
        paddle.seed(0)
        try:
            export(folder, what)
        except Exception:  # fail only the tests of this case
            (folder / "error.txt").write_text(traceback.format_exc())


if __name__ == "__main__":
    main(*sys.argv[1:])
