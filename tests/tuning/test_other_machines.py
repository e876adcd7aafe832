"""Trials through an RPC tracker, and CUDA's search space."""

import csv
import json
import socket
import time

import numpy as np
import pytest
from tvm import topi
from tvm.rpc.server import Server
from tvm.rpc.tracker import Tracker
from tvm.s_tir import meta_schedule as ms

import tvm_ext
from tests.gpu import function_of, needs_emulator, needs_nvcc
from tvm_ext.records._files import MANIFEST
from tvm_ext.schedules._tuned import searched_function
from tvm_ext.testing._run import emulate_kernel
from tvm_ext.tuning import _measure, tunable_target

from .programs import check_matmul_relu, matmul_relu, scaling, stored_schedules

LOOPBACK, KEY = "127.0.0.1", "board"
CUDA = {"kind": "cuda", "arch": "sm_80"}


@pytest.fixture(scope="module")
def tracker():
    """A tracker with two servers."""
    tracker = Tracker(LOOPBACK, 19190, 19290, silent=True)
    address = LOOPBACK, tracker.port
    servers = [
        Server(LOOPBACK, 19300, 19400, tracker_addr=address, key=KEY, silent=True) for _ in range(2)
    ]
    config = ms.runner.RPCConfig(*address, KEY, session_timeout_sec=60)
    deadline = time.monotonic() + 60
    while config.count_num_servers() < 2 and time.monotonic() < deadline:
        time.sleep(0.1)
    yield config
    for process in (*servers, tracker):
        process.terminate()


@pytest.mark.full
def test_a_search_spreads_over_a_trackers_servers(tmp_path, tracker, monkeypatch):
    used, measure = set(), _measure.Worker.measure

    def spy(worker, *arguments):
        used.add(id(worker))
        return measure(worker, *arguments)

    monkeypatch.setattr(_measure.Worker, "measure", spy)
    [result] = tvm_ext.tune(matmul_relu(), trials=4, database=tmp_path, runner=tracker).kernels
    assert len(result.trials) == 4 and all(result.trials) and len(used) == 2
    check_matmul_relu(tvm_ext.schedule(matmul_relu(), database=tmp_path))


@pytest.mark.full
def test_metaschedules_own_rpc_runner(tmp_path, tracker):
    runner = ms.runner.RPCRunner(tracker)
    [result] = tvm_ext.tune(scaling(4096), trials=2, database=tmp_path, runner=runner).kernels
    assert all(result.trials) and not result.note


def test_a_tracker_that_cannot_serve_is_named(tmp_path, tracker):
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        silent = tracker._replace(tracker_port=closed.getsockname()[1])
        for config, message in [
            (tracker._replace(tracker_key="gpu"), "no server with the key 'gpu'"),
            (silent, "does not answer"),
        ]:
            with pytest.raises(tvm_ext.errors.SetupError, match=message):
                tvm_ext.tune(scaling(), trials=2, database=tmp_path, runner=config)


def two_products(x, w):
    return topi.nn.relu(topi.matmul(topi.matmul(x, w) + 1, w, transp_b=True))


def convolution(x, w):
    return topi.cbrt(topi.nn.conv2d_nchw(x, w, 2, 1, 1))


def losses(x, label):
    return tvm_ext.ops.bpr_loss(x * x, label)


PROGRAMS = [
    (lambda x, w: topi.nn.relu(topi.matmul(x, w) + 1), [((24, 40),), ((40, 36),)]),
    (two_products, [((64, 48),), ((48, 96),)]),
    (convolution, [((1, 6, 13, 13),), ((8, 6, 3, 3),)]),
    (lambda x: topi.nn.softmax(x), [((9, 200),)]),
    (losses, [((33, 70),), ((33, 1), "int64")]),
]


@needs_nvcc
@needs_emulator
@pytest.mark.full
@pytest.mark.parametrize(("compute", "types"), PROGRAMS)
def test_cuda_candidates_compile_and_are_right_in_the_emulator(
    tmp_path, monkeypatch, compute, types
):
    class Untimed:
        def measure(self, default, field, rounds, timeout):
            return [1.0 if built == default else 0.5 for built in field]

        def close(self):
            pass

    monkeypatch.setattr(_measure, "Worker", lambda _: Untimed())
    monkeypatch.setattr(_measure, "missing_cuda", lambda: None)
    func, rng = function_of(compute, *types), np.random.default_rng(0)
    [result] = tvm_ext.tune(func, CUDA, trials=4, database=tmp_path).kernels
    assert len(result.trials) == 4, result.note
    inputs = [(4 * rng.random(t[0])).astype((*t, "float32")[1]) for t in types]
    want = tvm_ext.jit(compute)(*inputs)
    funcs = [searched_function(sch, tunable_target(CUDA)) for sch in stored_schedules(tmp_path)]
    for candidate in [*funcs, tvm_ext.schedule(func, CUDA, database=tmp_path)]:
        tvm_ext.build(candidate, CUDA)
        for kernel in emulate_kernel(candidate).values():
            kernel(inputs, [got := np.zeros_like(want)])
            np.testing.assert_allclose(got, want, rtol=1e-4)
    assert json.loads((tmp_path / MANIFEST).read_text())["kernels"][0]["winner"]
    with (tmp_path / "trials.csv").open(newline="") as file:
        assert [row["source"] for row in csv.DictReader(file)][1:] == ["rules"] * 3
