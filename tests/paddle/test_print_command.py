import argparse

from tvm_ext.cli import print as command
from tvm_ext.paddle import load

from .refusals import refused
from .writers import pir_linear, pir_op, save_pir


def run(*arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.run(parser.parse_args(map(str, arguments)))


def test_prints_the_program(linear, capsys):
    assert run(linear.parent) == 0
    assert capsys.readouterr().out == f"{load(linear)}\n"


def test_summary_needs_no_weights(tmp_path, capsys):
    path = save_pir(tmp_path, [*pir_linear(), pir_op("1.zeta", [6], {8: []})])
    assert run("--summary", path) == 0
    text = capsys.readouterr().out
    assert text.startswith(
        "inputs:\n  x: tensor<-1x3xf32>\noutputs:\n  y: tensor<-1x2xf32>\n"
        "operators:\n  builtin.parameter: 2\n  pd_op.add: 1\n"
    )
    assert text.endswith("cannot convert:\n  pd_op.zeta: 1\n")


def test_damaged_weights_are_reported(linear):
    linear.with_suffix(".pdiparams").write_bytes(b"\0")
    with refused(ValueError, "truncated"):
        run(linear)
