"""Changing the file of a saved model."""

import json
import zipfile


def write_archive(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def rewrite(path, change):
    """Call `change(manifest, members)`, and store what it leaves."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["tvm_ext.json"])
    change(manifest, members)
    write_archive(path, members | {"tvm_ext.json": json.dumps(manifest)})
