"""Kernels from C."""

import subprocess

import loky
import numpy as np
import pytest
from tvm import te, topi
from tvm.script import ir as I
from tvm.script import tirx as T

import tvm_ext
from tests.exporting.running import (
    VALGRIND,
    Exported,
    StatusError,
    cpu,
    files_of,
    link,
    require,
    run_c,
)
from tvm_ext._tirkit import ALL_DTYPES

RNG = np.random.default_rng(0)


def doubled(factor=2):
    x = te.placeholder((te.var("n", "int64"), 64), name="x")
    return [x, te.compute(x.shape, lambda i, j: x[i, j] * factor, name="y")]


def picked():
    x, n = te.placeholder((10, 64), name="x"), te.var("n", "int64")
    at = te.placeholder((n,), "int64", name="at")
    return [x, at, te.compute((n, 64), lambda i, j: x[at[i], j], name="y")]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for name, what in {"twice": doubled(), "thrice": doubled(3), "pick": picked()}.items():
        tvm_ext.export(what, folder / name, cpu("haswell"))
    return {path.name: path for path in folder.iterdir()}


def test_a_product_with_symbolic_sizes_and_workspaces():
    m, k = te.var("m", "int64"), te.var("k", "int64")
    x, w = te.placeholder((m, k), name="x"), te.placeholder((40, k), name="w")
    kernel = Exported([topi.nn.softmax(topi.nn.dense(x, w)), x, w])  # the output is listed first
    assert "int net(const float *x, const float *w, float *t_softmax_norm, int64_t m, " in (
        kernel.header
    )
    for rows, depth in ((1, 1), (301, 70), (0, 3)):
        a, b = (RNG.normal(size=(n, depth)).astype("float32") for n in (rows, 40))
        want = np.exp(a @ b.T) / np.exp(a @ b.T).sum(1, keepdims=True)
        np.testing.assert_allclose(kernel.run([a, b, np.zeros_like(want)])[2], want, atol=1e-5)


def test_an_extent_may_be_a_formula_and_a_size_is_checked():
    x = te.placeholder((n := te.var("n"),), "int32", name="x")
    kernel = Exported([x, te.compute(((n - 2) // 2,), lambda i: x[2 * i] + x[2 * i + 2], name="y")])
    a = np.arange(9, dtype="int32")
    np.testing.assert_array_equal(kernel.run([a, a[:3]])[1], [2, 6, 10])
    for size, message in ((-1, "n cannot be -1"), (2**31, "n cannot be"), (1, "an extent -1")):
        with pytest.raises(StatusError, match=message):
            kernel.run([a, a[:3]], n=size)


def test_a_tensors_name_never_becomes_code():
    name = '*/ abort(); /*"\n@TVMFFIErrorSetRaisedFromCStrParts\ndefine weak '
    x = te.placeholder((te.var(name, "int64"),), name=name)
    kernel = Exported([x, te.compute(x.shape, lambda i: x[i] + 1, name=name)])
    np.testing.assert_array_equal(kernel.run([np.float32([1, 2])] * 2)[1], [2, 3])
    assert "abort(" not in kernel.header + (kernel.folder / "net.c").read_text()


def test_every_dtype():
    inputs = [te.placeholder((5,), dtype, name=dtype) for dtype in ALL_DTYPES]
    total = te.compute((5,), lambda i: sum(x[i].astype("float32") for x in inputs))
    narrow = [topi.cast(total, dtype) for dtype in ("float16", "bfloat16", "bool")]
    kernel = Exported([*inputs, *narrow], cpu("x86-64"))
    results = kernel(*(np.arange(5).astype(dtype) for dtype in ALL_DTYPES))
    np.testing.assert_array_equal(
        np.float32(results), [[0, 13, 25, 37, 49]] * 2 + [[0, 1, 1, 1, 1]]
    )


def test_a_module_whose_kernel_takes_a_number_and_calls_another(tmp_path):
    @I.ir_module
    class Module:
        @T.prim_func(private=True, s_tir=True)
        def shift(data: T.handle("float32")):
            x = T.decl_buffer((4,), "float32", data=data)
            x[3] = x[3] + T.float32(1)

        @T.prim_func(s_tir=True)
        def scale(gain: T.float32, x: T.Buffer((4,), "float32")):
            for i in range(4):
                x[i] = x[i] * gain
            Module.shift(x.data)

    tvm_ext.export(Module, tmp_path / "scale")
    main = """#include <stdio.h>
    #include "scale.h"
    int main(void) { float x[] = {1, 2, 3, 4}; return scale(x, 1.5f) || !printf("%g", x[3]); }"""
    assert run_c(main, tmp_path / "scale") == "7"


def test_a_bad_index_is_a_status_and_a_message():
    kernel, x = Exported(picked()), RNG.normal(size=(10, 64)).astype("float32")
    at, y = RNG.integers(10, size=5000), np.zeros((5000, 64), "float32")
    np.testing.assert_array_equal(kernel.run([x, at, y])[2], x[at])
    at[-1] = 10**12
    with pytest.raises(StatusError, match="an index is out of range"):
        kernel.run([x, at, y])


MANY_CALLERS = r"""
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "pick.h"
#include "thrice.h"
#include "twice.h"

enum { ROWS = 3000, COUNT = ROWS * 64 };

static void *work(void *argument) {
  int own = (int)(intptr_t)argument, wrong = 0;
  float *x = malloc(3 * COUNT * sizeof *x), *y = x + COUNT, *z = y + COUNT;
  int64_t at = own % 2 ? 10 : 9;
  for (int i = 0; i < COUNT; i++) x[i] = (float)(i % 1000 + own);
  for (int turn = 0; turn < TURNS; turn++) {
    twice_set_threads(turn % 4);
    memset(y, 0, 2 * COUNT * sizeof *x);
    wrong |= twice(x, y, ROWS) || thrice(y, z, ROWS);
    for (int i = 0; i < COUNT; i += 61) wrong |= z[i] != 6 * x[i];
    wrong |= (pick(x, &at, y, 1) != 0) != own % 2 || (*pick_error() != 0) != own % 2;
  }
  free(x);
  return wrong ? "wrong" : NULL;
}

int main(void) {
  pthread_t threads[4];
  void *wrong = NULL;
  int status;
  thrice_set_threads(3);
  for (intptr_t i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work, (void *)i);
  for (int i = 0; i < 4 && !wrong; i++) pthread_join(threads[i], &wrong);
  if (FORKS && !fork()) exit(work(NULL) != NULL);
  return wrong || (FORKS && (wait(&status) < 0 || status));
}
"""


def test_threads_and_a_forked_child_call_three_exports(exports):
    run_c("#define TURNS 50\n#define FORKS 1" + MANY_CALLERS, *exports.values())


def test_valgrind_finds_nothing(exports):
    require("valgrind")
    run_c("#define TURNS 3\n#define FORKS 0" + MANY_CALLERS, *exports.values(), under=VALGRIND)


def test_it_uses_every_core_unless_told_otherwise(exports):
    main = r"""#define _GNU_SOURCE
    #include <dirent.h>
    #include <stdio.h>
    #include "twice.h"
    static float x[1 << 20], y[1 << 20];
    int main(void) {
      for (int count = 1; count >= 0; count--) {
        int threads = -2;
        twice_set_threads(count);
        if (twice(x, y, 1 << 14)) return 1;
        DIR *tasks = opendir("/proc/self/task");
        while (readdir(tasks)) threads++;
        printf("%d ", threads);
      }
    }"""
    assert run_c(main, exports["twice"]).split() == ["1", str(loky.cpu_count())]


def test_an_older_cpu_is_a_status_and_a_message(exports):
    require("qemu-x86_64")
    main = """#include <stdio.h>
    #include "twice.h"
    int main(void) { float x[128] = {0}; if (twice(x, x + 64, 1)) puts(twice_error()); }"""
    under = ["qemu-x86_64", "-cpu", "Nehalem"]
    assert run_c(main, exports["twice"], under=under).startswith("this CPU lacks avx instructions")


def test_it_builds_as_a_shared_library_and_as_cpp_and_shows_three_names(exports, tmp_path):
    options = "-O2", "-shared", "-fPIC", "-Wall", "-Werror", "-Wl,--no-undefined"
    library = link(tmp_path / "a.so", *options, *files_of(exports["pick"]), compiler="g++")
    shown = subprocess.check_output(["nm", "-Dj", "--defined-only", library], text=True)
    assert shown.split() == ["pick", "pick_error", "pick_set_threads"]
