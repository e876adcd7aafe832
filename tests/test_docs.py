import importlib
import inspect
import re
import shlex

import numpy as np
import pytest

import tvm_ext
from tests.helpers import ROOT, run_python
from tests.paddle.writers import pir_op, save_pir

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SNIPPET = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)
SLOW = {"tuning.md", "experiment.md", "check.md"}  # a long search, or many checks
SCRIPT = """
import os
from tvm_ext.cli import main
os.chdir({folder!r})
names = {{}}
exec({code!r}, names)
for command in {commands!r}:
    assert main(command) == 0, command
for name, test in list(names.items()):
    if name.startswith("test_"):
        [mark] = test.pytestmark
        next(mark.kwargs["parameters"](["llvm"], 0)).values[0].check()
"""


def snippets(page, language):
    return [text for own, text in SNIPPET.findall(page.read_text("utf-8")) if own == language]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.full] * (page.name in SLOW))
        for page in PAGES
        if SNIPPET.search(page.read_text("utf-8"))
    ],
)
def test_the_snippets_run(page, tmp_path):
    """A page's Python, and then its commands, in a folder that holds a small Paddle model.

    A `console` block is not run: it installs something, runs the tests, or needs other machines.
    """
    shape = [-1, 3, 224, 224]
    operations = [pir_op("1.data", [], {1: shape}, name="x"), pir_op("1.relu", [1], {2: shape})]
    (tmp_path / "model").mkdir()
    save_pir(tmp_path / "model", [*operations, pir_op("1.fetch", [2], {}, name="y")])
    np.save(tmp_path / "in.npy", np.ones((1, *shape[1:]), "float32"))
    lines = [shlex.split(x, comments=True) for x in "".join(snippets(page, "sh")).splitlines()]
    assert {line[0] for line in lines} <= {"tvm-ext"}
    code, commands = "\n".join(snippets(page, "python")), [line[1:] for line in lines]
    script = SCRIPT.format(folder=str(tmp_path), code=code, commands=commands)
    run_python(script, PYTHONPATH=str(ROOT))


def test_every_link_of_the_readme_leads_somewhere():
    """`mkdocs build` checks those of the other pages."""
    links = re.findall(r"\]\((docs/[\w/.-]+)", PAGES[0].read_text("utf-8"))
    assert links and [link for link in links if not (ROOT / link).exists()] == []


def test_the_api_reference_has_every_public_function_and_class():
    listed = re.findall(r"^::: (.+)\.(\w+)$", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    known = [getattr(importlib.import_module(module), name) for module, name in listed]
    files = [x for x in (ROOT / "tvm_ext").rglob("*.py") if "\n__all__ =" in x.read_text("utf-8")]
    modules = (".".join(x.relative_to(ROOT).with_suffix("").parts) for x in files)
    modules = (name.removesuffix(".__init__") for name in modules)
    public = {
        f"{module.__name__}.{item}": getattr(module, item)
        for module in (importlib.import_module(name) for name in modules if "._" not in name)
        for item in module.__all__
        if module is not tvm_ext.relax or item not in tvm_ext.ops.__all__
    }
    documented = {
        name: x for name, x in public.items() if inspect.isfunction(x) or inspect.isclass(x)
    }
    assert [name for name, x in documented.items() if x not in known] == []
