import json
import pickle
import sys
import zipfile

import numpy as np
import pytest

from tests.model.archives import rewrite, write_archive
from tests.paddle.refusals import refused
from tvm_ext import compile_model, load_model
from tvm_ext.cli import main
from tvm_ext.frontends import open_source

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install '.[torch]'")

from .running import assert_as_pytorch, check  # noqa: E402

F = torch.nn.functional


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x, factor, *, pairs):
        return {"score": self.linear(x).relu() * factor, "none": None, "sum": pairs.sum(1)}


X, PAIRS = torch.arange(12.0).reshape(4, 3) / 9, torch.ones(8, 3)


@pytest.fixture(scope="module")
def program():
    rows = torch.export.Dim("rows", max=6)
    dynamic = {"x": {0: rows}, "factor": None, "pairs": {0: 2 * rows}}
    return torch.export.export(Net(), (X, 3), {"pairs": PAIRS}, dynamic_shapes=dynamic)


@pytest.fixture
def file(program, tmp_path):
    torch.export.save(program, tmp_path / "net.pt2")
    return tmp_path / "net.pt2"


def test_a_program_runs_at_the_sizes_that_it_was_exported_for(program):
    model = compile_model(program)
    assert (list(model.inputs), model.output_names) == (["x", "pairs"], ["score", "sum"])
    for rows in (4, 1):
        x, pairs = X[:rows], PAIRS[: 2 * rows]
        assert_as_pytorch(model(x, pairs=pairs), Net()(x, 3, pairs=pairs))
    with refused(ValueError, r"x.shape\[0\] <= 6"):
        model(torch.ones(7, 3), torch.ones(14, 3))
    with refused(ValueError, r"pairs.shape\[0\] == \(2 \* x.shape\[0\]\)"):
        model(X, PAIRS[:7])
    with refused(ValueError, "<= 6"):
        compile_model(program, {"x": (7, 3)})


def test_a_file_runs_and_is_kept_in_a_saved_model(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", x=X.numpy(), pairs=PAIRS.numpy())
    assert main(["run", str(file), "--input", "in.npz", "-o", "out.npz"]) == 0
    assert_as_pytorch(list(np.load("out.npz").values()), wanted := Net()(X, 3, pairs=PAIRS))
    with monkeypatch.context() as without:  # from the cache
        without.setitem(sys.modules, "torch", None)
        assert main(["compile", str(file), "--shape=x=4x3", "--shape=pairs=8x3", "-o=m.tvm"]) == 0
        assert load_model("m.tvm").output_names == ["score", "sum"]
        with refused(RuntimeError, "pip install torch"):
            compile_model(file)
    rewrite(tmp_path / "m.tvm", lambda manifest, _: manifest["code"].update(tvm_ext="other"))
    with pytest.warns(RuntimeWarning, match="recompiling"):
        assert_as_pytorch(load_model("m.tvm")(X, PAIRS), wanted)


def test_a_branch_on_a_size_holds_only_for_such_sizes():
    net = Calling(lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1)
    dynamic = ({0: torch.export.Dim.AUTO},)
    source = open_source(torch.export.export(net, (X,), dynamic_shapes=dynamic))
    source.signature.bind([np.ones((6, 3), "float32")], {})
    with refused(ValueError, r"needs \(x.shape\[0\] % 2\) == 0"):
        source.signature.bind([np.ones((5, 3), "float32")], {})


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def edited(file, name, change):
    with zipfile.ZipFile(file) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    new = change(members[f"net/{name}"])
    assert new != members[f"net/{name}"]
    write_archive(file, members | {f"net/{name}": new})


def test_what_pytorch_would_run_is_left_out(file, tmp_path):
    code = f"open({str(mark := tmp_path / 'ran')!r}, 'w')"
    edited(file, "data/sample_inputs/model.pt", lambda _: pickle.dumps(Touch(mark)))
    open_source(file).with_shapes({"x": (4, 3), "pairs": (8, 3)}).to_relax()
    edited(
        file, "models/model.json", lambda old: json.dumps(json.loads(old) | {"guards_code": [code]})
    )
    with refused(NotImplementedError, "cannot be checked"):
        open_source(file)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        (
            "data/weights/model_weights_config.json",
            '"use_pickle": false',
            '"use_pickle": true',
            "pickle",
        ),
        ("models/model.json", "Symbol(", "print(", "the size .* as code"),
        ("models/model.json", "Symbol('", "Symbol('print(1) or ", "the size .* as code"),
        ("models/model.json", "torch.ops.aten.relu.default", "torch.os.getpid", "the operator"),
        ("models/model.json", '"name": "relu"', '"name": "print(1)"', "the name"),
        ("models/model.json", "linear.weight", 'a\\", print(1))#', "the name"),
        ("models/model.json", "{", "", "is not a file of torch.export.save"),
    ],
)
def test_what_cannot_be_left_out_is_refused(file, name, old, new, cause):
    edited(file, name, lambda text: text.replace(old.encode(), new.encode()))
    with refused(Exception, f"net.pt2: .*{cause}"):
        open_source(file)


def test_what_is_not_a_program_is_told_how_to_become_one(tmp_path):
    with refused(TypeError, "not Net: export the model with torch.export"):
        compile_model(Net())
    for name, cause in (("net.pth", "would run; export"), ("net.pt2", "torch.save.*do not run")):
        torch.save(Net().state_dict(), tmp_path / name)
        with refused(Exception, cause):
            compile_model(tmp_path / name)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.fft.rfft(x).abs(), r"cannot convert .*aten._fft_r2c.default \(1\)"),
        (lambda x: F.dropout(x, training=True), "training mode"),
        (lambda x: x[:, ::2].as_strided((2,), (1,)), r"node 'as_strided' .*gaps"),
    ],
)
def test_a_refusal_names_its_cause(function, cause, capfd):
    with refused(NotImplementedError, cause):
        compile_model(torch.export.export(Calling(function), (X,)))
    assert capfd.readouterr() == ("", "")


def test_an_argument_that_no_converter_reads_is_refused(monkeypatch):
    from tvm_ext.frontends._torch import _program, _table

    assert _program.converters
    monkeypatch.setitem(_table.CONVERTERS, "aten.histc.default", None)
    _table.formula("histc")(lambda x, bins: x)
    source = open_source(torch.export.export(Calling(lambda x: x.histc(3, max=2)), (X,)))
    assert list(source.unsupported()) == ["aten.histc.default with argument max"]


@pytest.mark.full
def test_what_a_converter_leaves_is_decomposed():
    x = torch.randn(1, 2, 5, 6, generator=torch.Generator().manual_seed(0))
    check(lambda x: F.grid_sample(x, x[..., :2], "bicubic", align_corners=False), x)
    check(lambda x: torch.addmv(x[0, 0, :, 0], x[0, 0], x[0, 1, 0]), x)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_reductions_of_nothing():
    check(lambda x: (x.sum(0), x.mean(0), x.var(0), x.any(0), x.prod(0)), torch.ones(0, 3))


def test_powers_of_whole_numbers_are_whole():
    check(lambda x: ((2**x).long(), (x**5).long(), (x**x).long()), torch.arange(7.0))


def test_a_dynamic_transposed_convolution_fuses_with_its_reader():
    weight, x = torch.ones(2, 2, 4), torch.randn(1, 2, 9)
    check(lambda x: F.conv_transpose1d(x, weight, stride=3)[..., 1:-1].tanh(), x, dynamic=[[2]])


def test_a_result_whose_type_cannot_be_saved():
    check(lambda x: x.max(1), X)


def test_the_layers_of_a_network_get_their_kernels():
    torch.manual_seed(0)
    nn = torch.nn
    layers = (
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU6(),
        nn.Conv2d(16, 16, 1),
        nn.Hardswish(),
    )
    layers += nn.Conv2d(16, 16, 1), nn.LeakyReLU(), nn.MaxPool2d(2), nn.Flatten(2), nn.Linear(9, 32)
    layers += nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 32), nn.SiLU(), nn.RMSNorm(32)
    model = check(nn.Sequential(*layers).eval(), x := torch.randn(1, 3, 8, 8))
    assert sum(row.calls for row in model.profile(x)) <= 9


def test_scaled_dot_product_attention_is_one_kernel_and_zeroes_a_masked_row():
    mask = torch.ones(20, 20, dtype=torch.bool).tril(-1)

    def attend(x):
        return F.scaled_dot_product_attention(x, x[:, :1].cos(), x[:, 1:2], mask, enable_gqa=True)

    x = torch.randn(2, 3, 20, 8)
    model = compile_model(torch.export.export(Calling(attend), (x,)))
    assert any(row.name.startswith("attention") for row in model.profile(x))
    np.testing.assert_allclose(model(x), attend(x), atol=1e-5)
