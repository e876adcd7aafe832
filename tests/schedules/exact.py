"""Inputs with exact answers, and a fixture that fails a test whose schedule was incomplete."""

import logging

import pytest


@pytest.fixture(autouse=True)
def whole_schedules(caplog):
    caplog.set_level(logging.INFO, "tvm_ext")
    yield
    assert not [r.message for r in caplog.get_records("call") if r.levelno >= logging.WARNING]


def whole(rng, *shape):
    """Small integers, whose sums float32 holds exactly in any order."""
    return rng.integers(-3, 4, shape).astype("float32")
