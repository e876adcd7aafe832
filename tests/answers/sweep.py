"""Every operator of Relax and TOPI in every dtype, against TVM's own unscheduled code.

`python -m tests.answers.sweep topi float16 int8` tries those dtypes, or all if none is named.
"""

import collections
import concurrent.futures
import functools
import multiprocessing
import sys
from unittest import mock

import numpy as np
import tvm
from tvm import relax, te, tirx, topi

import tvm_ext
from tests.answers.calls import DTYPE, NO_REFERENCE, RELAX, TOPI, Scalar, T
from tests.answers.running import DTYPES, assert_right, draw, is_float, module, wide
from tvm_ext._te import stock_prim_func

ROWS = {"relax": RELAX, "topi": TOPI}


class Call:
    """A row of `calls.py` in the `form` "relax" or "topi", as a function of its tensors."""

    def __init__(self, form, row, dtype, drawn_as=None):
        self.form, self.name, self.dtype = form, row[0], dtype
        has_keywords = isinstance(row[-1], dict)
        self._given = row[1 : len(row) - has_keywords]
        self._keywords = row[-1] if has_keywords else {}
        self.__name__, self.arrays = self.name, []
        rng = np.random.default_rng(0)

        def collect(x):
            if isinstance(x, T):
                values = draw(rng, x.shape, drawn_as or dtype)
                values = np.asarray(np.maximum(np.abs(wide(values)), 1) if x.positive else values)
                self.arrays.append(values.astype(dtype))
            elif isinstance(x, np.ndarray):
                self.arrays.append(x)

        _mapped(self._given, collect)

    def __call__(self, *tensors):
        left = iter(tensors)

        def argument(x):
            if isinstance(x, T | np.ndarray):
                return next(left)
            if isinstance(x, Scalar):
                return tirx.const(x.value, self.dtype)
            return self.dtype if x is DTYPE else x

        home = relax.op if self.form == "relax" else topi
        function = functools.reduce(getattr, self.name.split("."), home)
        with tvm.target.Target("llvm"):  # which a few of TOPI's ask for
            return self._call(function, *_mapped(self._given, argument), **self._keywords)

    @staticmethod
    def _call(function, *arguments, **keywords):
        return function(*arguments, **keywords)

    def is_accepted(self):
        """Whether the operator itself takes this dtype, before anything of ours runs."""
        try:
            self._program()
        except Exception:  # TVM refuses in every way that Python has
            return False
        return True

    def _program(self):
        if self.form == "relax":
            return module(self, self.arrays)
        inputs = [te.placeholder(x.shape, str(x.dtype)) for x in self.arrays]
        outputs = _listed(self(*inputs))
        return inputs, [x if x not in inputs else topi.identity(x) for x in outputs]

    def ours(self):
        if self.form == "topi":
            return _listed(tvm_ext.jit(self)(*self.arrays))
        return self._in_vm(tvm_ext.build(self._program()))

    @mock.patch.object(te._ffi_api, "CreatePrimFunc", stock_prim_func)
    def stock(self):
        self._call = _in_first_layout if self.form == "relax" else self._call
        if self.form == "relax":
            mod = relax.backend.DispatchSortScan()
            with tvm.target.Target("llvm"):
                return self._in_vm(tvm.compile(mod(self._program()), "llvm"))
        inputs, outputs = self._program()
        shapes = [[int(tvm.sym.Analyzer().simplify(n)) for n in y.shape] for y in outputs]
        results = [tvm.runtime.empty(s, str(y.dtype)) for s, y in zip(shapes, outputs, strict=True)]
        kernel = tvm.compile(te.create_prim_func([*inputs, *outputs]), "llvm")
        kernel(*map(tvm.runtime.tensor, self.arrays), *results)
        return [y.numpy() for y in results]

    def _in_vm(self, executable):
        main = relax.VirtualMachine(executable, tvm.cpu())["main"]
        return [y.numpy() for y in _listed(main(*map(tvm.runtime.tensor, self.arrays)))]


def _in_first_layout(function, *arguments, **keywords):
    """TVM lowers a transposed convolution in one layout alone, and no change of layout."""

    def moved(x, old, new):
        return relax.op.permute_dims(x, [old.index(axis) for axis in new])

    if function.__name__.endswith("transpose") and "data_layout" in keywords:
        data, kernel = keywords.pop("data_layout"), keywords.pop("kernel_layout")
        (x, weight), pixels = arguments, "DHW"[5 - len(data) :]
        x, weight = moved(x, data, f"NC{pixels}"), moved(weight, kernel, f"IO{pixels}")
        return moved(function(x, weight, **keywords), f"NC{pixels}", data)
    if layout := keywords.pop("out_layout", None):
        return moved(function(*arguments, **keywords), "NCHW", layout)
    return function(*arguments, **keywords)


def _listed(result):
    return list(result) if isinstance(result, list | tuple | tvm.ir.Array) else [result]


def _mapped(value, function):
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, function) for item in value)
    return function(value)


def _references(form, row, dtype):
    """TVM's answers to the same numbers: in the widest dtype, and in those that wrap as ours do."""
    others = ["float64", "float32"] if is_float(dtype) else [dtype, "int64"]
    for other in others:
        try:
            yield Call(form, row, other, "float32" if is_float(dtype) else dtype).stock()
        except Exception:  # as in `is_accepted`
            continue


def check(form, row, dtype):
    """The outcome: "not accepted" by TVM's operator, "refused" by us, or "right"."""
    call = Call(form, row, dtype)
    if not call.is_accepted() or dtype in NO_REFERENCE.get(row[0], ()):
        return "not accepted"
    try:
        got = call.ours()
    except tvm_ext.Error as error:
        assert call.name.rpartition(".")[2].lower() in str(error).lower(), error
        return "refused"
    failure = AssertionError("TVM has no answer to compare with")
    for results in _references(form, row, dtype):
        try:
            for y, want in zip(got, results, strict=True):
                scale = np.abs(want[np.isfinite(want)].astype("float64")).max(initial=0)
                is_narrow = "16" in dtype or "16" in str(y.dtype)
                coarsest = "float32" if y.dtype == "float64" and not is_narrow else None
                coarsest = dtype if is_float(dtype) and "16" in dtype else coarsest
                assert_right(y, want, coarsest, scale, 3 if is_narrow else 32)
            return "right"
        except AssertionError as error:
            failure = error
    raise failure


def _check_row(form, number, dtype):
    return check(form, ROWS[form][number], dtype)


def _outcome(form, number, dtype):
    """In a process of its own, so that a crash is an outcome too."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(_check_row, form, number, dtype).result()
        except Exception as error:
            cause = " ".join(repr(error).split())[:300]
            print(dtype, number, ROWS[form][number][0], cause, flush=True)
            return "wrong"


if __name__ == "__main__":
    form, *dtypes = sys.argv[1:]
    counts = collections.Counter(
        _outcome(form, number, dtype)
        for dtype in dtypes or DTYPES
        for number in range(len(ROWS[form]))
    )
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    sys.exit("wrong" in counts)
