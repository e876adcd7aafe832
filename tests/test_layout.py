"""A folder imports only from those before it. ARCHITECTURE.md says what each is for."""

import ast
import functools
import re
from importlib.util import resolve_name

import pytest
from tvm import tirx

from tests.helpers import ROOT
from tvm_ext._tirkit import tir

ORDER = [
    "errors",
    "_limits",
    "_tvm",
    "_log",
    "_interrupts",
    "_refusals",
    "_process",
    "_lock",
    "_threads",
    "_files",
    "_tirkit",
    "_machine",
    "_vmath",
    "collectives",
    "ops",
]
ORDER += [
    "_te",
    "autodiff",
    "graph",
    "relax",
    "records",
    "schedules",
    "kernels",
    "pipeline",
    "lowering",
    "runtime",
    "model",
]
ORDER += ["paddle.ir", "paddle.formats", "paddle.convert", "paddle", "frontends"]
ORDER += ["exporting", "tuning", "testing", "bench", "_explain", "_register", "_user_operators"]
ORDER += ["cli", "__main__"]
PACKAGE = ROOT / "tvm_ext"
# It only passes on names, and so may import from anywhere.
RE_EXPORTS = {PACKAGE / "__init__.py"}


def layer(module):
    name = module.removeprefix("tvm_ext.") + "."
    return next(i for i, prefix in enumerate(ORDER) if name.startswith(prefix + "."))


def imports(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def test_imports_go_one_way():
    backward = []
    for path in set(PACKAGE.rglob("*.py")) - RE_EXPORTS:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        ours = [name for name in imports(path) if name.startswith("tvm_ext.")]
        backward += [(module, name) for name in ours if layer(name) > layer(module)]
    assert backward == []


def test_an_underscore_file_is_imported_only_within_its_folder():
    trespasses, seen = [], 0
    for path in PACKAGE.rglob("*.py"):
        for name in imports(path):
            parts = name.split(".")
            for depth, part in enumerate(parts):
                owner = ROOT.joinpath(*parts[:depth])
                if part.startswith("_") and (owner / f"{part}.py").exists():
                    seen += 1
                    trespasses += [] if owner in path.parents else [(str(path), name)]
    assert seen
    assert trespasses == []


# A bundle starts on a machine that may lack even NumPy, so this `__init__.py` imports nothing.
STANDS_ALONE = PACKAGE / "bench" / "portable"


@functools.cache
def offered(folder):
    """The names that a folder's `__init__.py` imports or defines."""
    names = set()
    for node in ast.walk(ast.parse((folder / "__init__.py").read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names |= {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def not_offered(path, name):
    """Whether importing `name` reaches past the `__init__.py` of a folder that `path` is not in."""
    parts = name.split(".")
    for depth in range(1, len(parts)):
        folder = ROOT.joinpath(*parts[:depth])
        is_outside = folder.is_dir() and folder not in (*path.parents, STANDS_ALONE)
        if is_outside and parts[depth] not in offered(folder):
            return True
    return False


def test_a_folder_is_imported_only_through_its_init():
    assert not_offered(PACKAGE / "cli" / "run.py", "tvm_ext.schedules.cpu.finish.finish")
    assert not not_offered(PACKAGE / "cli" / "run.py", "tvm_ext.schedules.cpu.Stages")
    paths = PACKAGE.rglob("*.py")
    ours = [(path, x) for path in paths for x in imports(path) if x.startswith("tvm_ext.")]
    assert [(str(path.relative_to(ROOT)), x) for path, x in ours if not_offered(path, x)] == []


@pytest.mark.parametrize("folder", ["ir", "formats"])
def test_reading_a_paddle_program_takes_no_tvm(folder):
    names = {
        name
        for path in (ROOT / "tvm_ext" / "paddle" / folder).rglob("*.py")
        for name in imports(path)
    }
    assert names
    assert not {"tvm", "tvm_ffi", "paddle"} & {name.partition(".")[0] for name in names}


def test_only_the_toolkit_knows_tvms_statements_and_private_names():
    """TVM's next release renames the first, and any release may change the second."""
    statements = "|".join(name for name in tir.__all__ if hasattr(tirx, name))
    private = r"_ffi_api|_begin_\w+_block|_end_block|_get_cached_flags|_create_view|\._normalized\b"
    pattern = re.compile(
        rf"tirx\.({statements})\b|import tirx as T|{private}|\b(tvm|relax|te|ms)(\.\w+)*\._[a-zA-Z]"
    )
    users = {
        path.relative_to(PACKAGE).parts[:2]
        for path in PACKAGE.rglob("*.py")
        if pattern.search(path.read_text("utf-8"))
    }
    assert users == {
        ("_tvm.py",),
        *(("_tirkit", name) for name in ("tir.py", "_private.py", "_nodes.py")),
    }


def test_a_test_takes_its_helpers_from_no_other_test():
    files = (ROOT / "tests").rglob("*.py")
    assert [(x.name, name) for x in files for name in imports(x) if ".test_" in name] == []
