"""An ONNX model as the source of a model. Only the files of this folder import `onnx`."""

import contextlib
import copy
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tvm

from ..._files import Contents, blame
from ...lowering import NEEDS_BROADCAST
from .._source import ImportedSource, require

_GRAPH, _DATA = "model.onnx", "model.onnx.data"


def external_files(path: Path) -> list[Path]:
    """The files that the model at `path` keeps tensors in."""
    require("onnx")
    from . import _file

    with blame(path):
        return _file.external_files(_file.parse_file(path), path)


class OnnxSource(ImportedSource):
    """The model is held with its large initializers as external data, all in one file."""

    KIND, MEMBERS = "onnx", (_GRAPH, _DATA)
    _broadcasts = False

    @classmethod
    def of(cls, what: Any) -> "OnnxSource":
        """From a path or an `onnx.ModelProto`."""
        require("onnx")
        from . import _file

        path = what if isinstance(what, Path) else None
        with contextlib.nullcontext() if path is None else blame(path):
            model = _file.copy_of(what) if path is None else _file.parse_file(path)
            data = _file.gather_data(model, path, _DATA)
            files = {_GRAPH: model.SerializeToString(), _DATA: data}
            return cls(files, _file.inputs_of(model), [x.name for x in model.graph.output])

    def _model(self) -> Any:
        return require("onnx").load_model_from_string(bytes(self.files[_GRAPH]))

    def _prepared(self) -> Any:
        model = self._model()
        from ._graph import without_functions

        return without_functions(model)

    def to_relax(self) -> tvm.IRModule:
        model = self._prepared()
        from ._importer import import_model

        return import_model(model, self.files[_DATA], self.inputs, self._broadcasts)

    def widened_for(self, refusal: Exception) -> "OnnxSource | None":
        if self._broadcasts or NEEDS_BROADCAST not in str(refusal):
            return None
        wider = copy.copy(self)
        wider._broadcasts = True
        return wider

    def identity(self) -> Iterable[Contents]:
        return [b"broadcasts" * self._broadcasts, *(super().identity() or ())]

    def operators(self) -> Counter[str]:
        model = self._model()
        from ._graph import nodes_of, operator_name

        return Counter(map(operator_name, nodes_of(model.graph.node)))

    def unsupported(self) -> Counter[str]:
        model = self._prepared()
        from ._graph import unsupported

        return unsupported(model)

    def text(self) -> str:
        return str(require("onnx").printer.to_text(self._model()))
