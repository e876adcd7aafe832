"""Run ONNX's own node tests through `compile_model`, and count how each ends.

    python scripts/onnx_node_tests.py [--constants] [--runtime] [PATTERN]

Each runs in a process of its own, so that a crash or a hang is counted. The tests give every
operand as an input, even a shape or an axis. With `--constants`, all but the first are
initializers, as in an exported model. `--runtime` keeps the tests that ONNX Runtime passes, on
tensors of bool, whole bytes or floats of 16 bits and more. The status is 1 if one is wrong or
crashes.
"""

import argparse
import multiprocessing
import re
import sys
import warnings
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import tvm_ext

SECONDS = 120
PLAIN = re.compile(r"bool|u?int(8|16|32|64)|b?float(16|32|64)")
# These hold numbers that NumPy's generator drew.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_constants(model, inputs):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    if not all(isinstance(x, np.ndarray | np.generic) for x in inputs):
        return copy, inputs
    for value, x in zip(model.graph.input[1:], inputs[1:], strict=True):
        copy.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), value.name))
    del copy.graph.input[1:]
    return copy, inputs[:1]


def verdict(case, constants=False):
    """How the case ends, and a remark."""
    [(inputs, wanted)] = case.data_sets
    model, inputs = case.model, list(map(array, inputs))
    if constants:
        model, inputs = with_constants(model, inputs)
    try:
        outputs = tvm_ext.compile_model(model)(*inputs)
    except tvm_ext.Error as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    if (remark := difference(case, outputs, wanted)) is None:
        return "right", ""
    if RANDOM.match(case.name):
        return "random", "its answer is one draw of another generator"
    # An expanded test has its operator's answer, which the expansion itself may round away.
    feeds = {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)}
    own = ReferenceEvaluator(model).run(None, feeds)
    if difference(case, own, wanted) is not None and difference(case, outputs, own) is None:
        return "as-reference", "ONNX's own evaluator misses the answer in the same way"
    if difference(case, outputs, wanted, last_places=4) is None:
        return "rounding", remark
    return "wrong", remark


def difference(case, outputs, wanted, last_places=0):
    """None if there is none beyond the case's tolerance, or the largest value's last places."""
    try:
        for got, want in zip(outputs, map(np.asarray, map(array, wanted)), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype), (got.shape, got.dtype)
            if "float" not in want.dtype.name:
                np.testing.assert_array_equal(got, want)
                continue
            # As in ONNX's own runner, bfloat16 may be off by two of its last places.
            rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
            largest = np.abs(want.astype(float)[np.isfinite(want)]).max(initial=0)
            atol = max(case.atol, last_places * float(ml_dtypes.finfo(want.dtype).eps) * largest)
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol)
    except (AssertionError, ValueError) as error:
        return str(error)
    return None


def passes_in_runtime(case):
    """Whether its tensors have plain dtypes, and ONNX Runtime gives its answer."""
    import onnxruntime

    inputs, wanted = (list(map(array, values)) for values in case.data_sets[0])
    if not all(PLAIN.fullmatch(str(getattr(x, "dtype", ""))) for x in inputs + wanted):
        return False
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    feeds = {x.name: np.asarray(y) for x, y in zip(case.model.graph.input, inputs, strict=True)}
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        return difference(case, session.run(None, feeds), wanted) is None
    except Exception:  # its errors have no base class of their own
        return False


def isolated(case, constants):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=lambda: theirs.send(verdict(case, constants)))
    child.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(SECONDS) else ("crashed", "it hangs")
    except EOFError:
        return "crashed", "the process ended"
    finally:
        child.kill()
        child.join()


def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the overflows that the cases ask for
        return collect_testcases(None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--constants", action="store_true")
    parser.add_argument("--runtime", action="store_true")
    args, counts = parser.parse_args(), Counter()
    cases = [case for case in all_cases() if re.search(args.pattern, case.name)]
    cases = list(filter(passes_in_runtime, cases)) if args.runtime else cases
    import tvm_ext.frontends._onnx._importer  # noqa: F401  (once, and not in each child)

    for case in cases:
        kind, remark = isolated(case, args.constants)
        counts[kind] += 1
        print(kind, case.name, " ".join(remark.split())[:300], flush=True)
    print(f"onnx {onnx.__version__}: {dict(counts)}")
    return int(bool(counts["wrong"] or counts["crashed"]))


if __name__ == "__main__":
    sys.exit(main())
