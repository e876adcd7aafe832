import os
import shutil

import pytest

from tvm_ext._files._writing import replacing


@pytest.mark.parametrize("nameless", [True, False])
def test_the_old_file_stands_until_the_new_one_is_whole(tmp_path, monkeypatch, nameless):
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    (folder := tmp_path / "live").mkdir()
    (path := folder / "model").write_bytes(b"old")
    path.chmod(0o640)
    with replacing(path) as file:
        file.write(b"new")
        file.flush()
        after_a_kill = shutil.copytree(folder, tmp_path / "killed")
    assert (after_a_kill / "model").read_bytes() == b"old"
    assert len(os.listdir(after_a_kill)) == (1 if hasattr(os, "O_TMPFILE") else 2)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o640)
    assert os.listdir(folder) == ["model"]
