"""Reading an ONNX model, with its external data."""

import math
import os
from collections.abc import Iterator, MutableSequence
from pathlib import Path, PureWindowsPath
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from ..._files import Contents, check_not_impostor, set_aside
from ...errors import InvalidValueError, MissingFileError, UnsupportedError
from .._source import Input

# A tensor of up to so many bytes may be a shape, which ONNX's own tools expect in the model.
_INLINE_BYTES = 1024
_MAX_FILE_BYTES = 2**31  # protobuf's
_NAMELESS = ("", "?", "None", "-1")  # what exporters call a dimension that has no name


def parse_file(path: Path) -> onnx.ModelProto:
    with path.open("rb") as file:
        check_not_impostor(head := file.read(32))
        if head.startswith((b"PK\x03\x04", b"\x1f\x8b")):
            raise InvalidValueError("is an archive; unpack it first")
        if os.fstat(file.fileno()).st_size >= _MAX_FILE_BYTES:
            raise InvalidValueError("is over ONNX's limit of 2 GiB; save it with external data")
        file.seek(0)
        try:
            return _checked(onnx.load_model_from_string(file.read()))
        except DecodeError:
            raise InvalidValueError("is truncated, or is not an ONNX model") from None


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return _checked(copy)


def _checked(model: onnx.ModelProto) -> onnx.ModelProto:
    # The operator sets are stored after the graph, so a file that is cut there still parses.
    if not (model.HasField("graph") and model.opset_import):
        raise InvalidValueError("has no graph or no opset: it is truncated, or is no ONNX model")
    if not _is_text(model):
        raise InvalidValueError("is damaged: a name in it is not UTF-8")
    return model


def _is_text(message: Any) -> bool:
    """Protobuf gives bytes for a string that it cannot decode."""
    for field, value in [] if isinstance(message, TensorProto) else message.ListFields():
        items = value if isinstance(value, MutableSequence) else [value]
        if field.type == field.TYPE_STRING and field.name != "doc_string":
            if any(isinstance(item, bytes) for item in items):
                return False
        elif field.type == field.TYPE_MESSAGE and not all(map(_is_text, items)):
            return False
    return True


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [g for a in node.attribute for g in (*a.graphs, *([a.g] if a.HasField("g") else []))]


def _inner_tensors(nodes: list[onnx.NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from (*attribute.tensors, *([attribute.t] if attribute.HasField("t") else []))
        for graph in subgraphs(node):
            yield from (*graph.initializer, *_inner_tensors(list(graph.node)))


def _other_tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """All but the main graph's initializers."""
    return _inner_tensors([node for g in (model.graph, *model.functions) for node in g.node])


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def _data_file(tensor: TensorProto, model: Path | None) -> Path:
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    where = f"tensor {tensor.name!r} is in the external file {location!r}"
    if model is None:
        raise InvalidValueError(f"{where}, which was not loaded: give the model's path instead")
    name = PureWindowsPath(location)  # which takes both kinds of slash
    if "\0" not in location and not name.anchor and ".." not in name.parts:
        file = model.parent.joinpath(*name.parts)
        # In Hugging Face's cache the model and its data are both links, into one other folder.
        homes = (model.parent.resolve(), model.resolve().parent)
        if any(map(Path(os.path.realpath(file)).is_relative_to, homes)):
            if not file.is_file():
                raise MissingFileError(f"{where}, which is not beside the model")
            return file
    raise InvalidValueError(f"{where}, which is outside the model's folder")


def external_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    tensors = [*model.graph.initializer, *_other_tensors(model)]
    return list({_data_file(tensor, path) for tensor in tensors if is_external(tensor)})


def external_span(tensor: TensorProto) -> tuple[int, int]:
    """The offset and the length of a tensor's data."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    try:
        width = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        span = int(entries.get("offset", 0)), int(entries.get("length", 0))
    except (KeyError, ValueError):
        span, width = (-1, -1), 0
    if min(*span, *tensor.dims) < 0:
        raise InvalidValueError(f"tensor {tensor.name!r} has a damaged description")
    return span[0], span[1] or math.prod(tensor.dims) * width


def _bytes_of(tensor: TensorProto, model: Path | None) -> bytes:
    if not is_external(tensor):
        return tensor.raw_data
    path, (offset, length) = _data_file(tensor, model), external_span(tensor)
    with path.open("rb") as file:
        if file.read(32).startswith(b"version https://git-lfs"):
            raise InvalidValueError(f"{path.name} is a Git LFS pointer; run `git lfs pull`")
        if offset + length > os.fstat(file.fileno()).st_size:
            raise InvalidValueError(f"{path.name} is truncated: it ends inside {tensor.name!r}")
        file.seek(offset)
        return file.read(length)


def gather_data(model: onnx.ModelProto, path: Path | None, location: str) -> Contents:
    """Move the large initializers to one file at `location`, and every other tensor into `model`.

    The result is that file's contents.
    """
    moved: dict[int, tuple[int, int]] = {}

    def pieces() -> Iterator[bytes]:
        offset = 0
        for number, tensor in enumerate(model.graph.initializer):
            if len(data := _bytes_of(tensor, path)) > _INLINE_BYTES:
                moved[number] = offset, len(data)
                offset += len(data)
                yield data

    contents = set_aside(pieces)
    for number, tensor in enumerate([*model.graph.initializer, *_other_tensors(model)]):
        if number in moved:
            tensor.ClearField("raw_data")
            del tensor.external_data[:]
            tensor.data_location = TensorProto.EXTERNAL
            values = (location, *moved[number])
            for key, value in zip(("location", "offset", "length"), values, strict=True):
                tensor.external_data.add(key=key, value=str(value))
        elif is_external(tensor):
            tensor.raw_data = _bytes_of(tensor, path)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return contents


def dtype_name(code: int) -> str:
    """NumPy's name for an element type, and else ONNX's."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        return f"number {code}"
    name = onnx.helper.tensor_dtype_to_np_dtype(code).name
    return "string" if name == "object" else name


def inputs_of(model: onnx.ModelProto) -> dict[str, Input]:
    """Older models also list their initializers as inputs."""
    weights, inputs = {tensor.name for tensor in model.graph.initializer}, {}
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            if (kind := value.type.WhichOneof("value")) not in ("tensor_type", None):
                kind = kind.removesuffix("_type")
                raise UnsupportedError(f"{role} {value.name!r} is a {kind}, and not a tensor")
    for value in (value for value in model.graph.input if value.name not in weights):
        tensor = value.type.tensor_type
        if not tensor.HasField("shape"):
            raise UnsupportedError(f"input {value.name!r} declares no shape, and so no rank")
        dims = [
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else f"{value.name}_{axis}"
            if dim.dim_param in _NAMELESS
            else dim.dim_param
            for axis, dim in enumerate(tensor.shape.dim)
        ]
        inputs[value.name] = Input(tuple(dims), dtype_name(tensor.elem_type))
    return inputs
