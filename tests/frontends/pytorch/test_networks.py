import pytest

from tests.frontends.comparing import check


@pytest.mark.full
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "google/vit-base-patch16-224"])
def test_trained_networks_from_pytorch(name, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from .networks import trained

    net, x = trained(name), torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    program = torch.export.export(net, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program, file := tmp_path / "net.pt2")
    [wanted] = torch.utils._pytree.tree_leaves(net(x[:1]))
    [input_name] = program.graph_signature.user_inputs
    check(program, file, {input_name: x[:1].numpy()}, wanted.detach().numpy(), tmp_path)
