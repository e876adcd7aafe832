"""A damaged `.pt2` file gives a result or a refusal."""

import pytest

from tests.fuzzing.mutations import ARCHIVE
from tests.fuzzing.targets import TARGETS

pytest.importorskip("torch", reason="needs PyTorch: pip install '.[torch]'")


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return TARGETS["pt2"](tmp_path_factory.mktemp("pt2"), [])


def test_an_operand_without_a_name(target):
    members = ARCHIVE[0](target.samples[3])
    [program] = (tree for name, tree in members.items() if name.endswith("models/model.json"))
    del program["graph_module"]["graph"]["nodes"][0]["inputs"][0]["name"]
    assert target.accepts(target.samples[3]) and not target.accepts(ARCHIVE[1](members))


@pytest.mark.full
def test_random_damage(target):
    target.try_a_sample(300)
