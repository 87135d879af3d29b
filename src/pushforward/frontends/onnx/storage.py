"""The files of an ONNX model, read within limits into one message whose tensors are all dense."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, SparseTensorProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from pushforward.errors import ModelError
from pushforward.frontends.onnx.file import subgraphs

# Protobuf's own limit on a message.
MAX_BYTES = 2**31 - 1


def open_model(source: Path | ModelProto) -> ModelProto:
    """A private copy of the model, with its functions inlined and its external and sparse weights filled in."""
    if isinstance(source, ModelProto):
        model, folder = ModelProto(), None
        model.CopyFrom(source)
    else:
        model, folder = _parse(source), source.parent
    if not (model.graph.input and model.graph.output and model.opset_import):
        raise ModelError("The ONNX model has no input, output or opset. Export it again.")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    tensors = list(_tensors(model))
    files = _external_files(tensors, folder)
    _check_bytes(sum(_expanded_bytes(tensor, folder) for tensor in tensors))
    try:
        _make_dense(model.graph, str(folder))
        if files:
            onnx.load_external_data_for_model(model, str(folder))
    except (ValueError, IndexError, OSError, onnx.checker.ValidationError) as cause:
        place = ", ".join(map(str, files)) or "a sparse tensor"
        raise ModelError(
            f"The weights in {place:.300} cannot be read: {cause}. Copy the model again."
        ) from None
    return model


def onnx_files(path: Path) -> list[Path]:
    """The model's file, and then every file in which it keeps a tensor, wherever that is nested."""
    return [path, *_external_files(list(_tensors(_parse(path))), path.parent)]


def _parse(path: Path) -> ModelProto:
    _check_bytes(path.stat().st_size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = ModelProto()
    if not (model.HasField("graph") and model.opset_import):
        remedy = "Export or copy it again" if path.suffix.lower() == ".onnx" else "Export the model as ONNX"
        raise ModelError(f"{path} is not an ONNX model, or is cut short. {remedy}.")
    return model


def _check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise ModelError(
            f"The ONNX model takes {count / 2**30:.3g} GiB with its weights, past the limit of 2 GiB. "
            "Use a smaller model, or pass the torch module."
        )


def _tensors(message: Any) -> Iterator[TensorProto | SparseTensorProto]:
    """Every tensor in a protobuf message, however deeply it is nested. A sparse one comes with its parts."""
    for field, value in message.ListFields():
        if field.message_type is not None and field.message_type.name != "ValueInfoProto":
            for item in [value] if hasattr(value, "ListFields") else value:
                if isinstance(item, TensorProto | SparseTensorProto):
                    yield item
                if not isinstance(item, TensorProto):
                    yield from _tensors(item)


def _external_files(tensors: list[TensorProto | SparseTensorProto], folder: Path | None) -> list[Path]:
    """The files that the tensors name, once each is known to lie in the model's folder."""
    places = {
        ExternalDataInfo(t).location for t in tensors if isinstance(t, TensorProto) and uses_external_data(t)
    }
    files = []
    for place in sorted(places):
        if folder is None:
            raise ModelError(f"The model keeps its weights in {place!r:.200}. Pass the model's path instead.")
        files.append(path := folder / place)
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ModelError(
                f"The model asks for weights from {place!r:.200}, outside its own folder. That is not "
                "allowed; export it again with the weights in a plain file beside it."
            )
        if not path.is_file():
            raise ModelError(f"The model keeps its weights in {path}, which is missing. Copy that file too.")
    return files


def _expanded_bytes(tensor: TensorProto | SparseTensorProto, folder: Path | None) -> int:
    """What filling the tensor in would take. A small file can name one large file, or shape, many times."""
    if isinstance(tensor, SparseTensorProto):
        entry = helper.tensor_dtype_to_np_dtype(tensor.values.data_type).itemsize
        return abs(math.prod(tensor.dims)) * entry
    if folder is None or not uses_external_data(tensor):
        return 0
    info = ExternalDataInfo(tensor)
    size = max((folder / info.location).stat().st_size - (info.offset or 0), 0)
    return min(size, info.length or size)


def _make_dense(graph: GraphProto, folder: str) -> None:
    graph.initializer.extend(_dense(tensor, folder) for tensor in graph.sparse_initializer)
    del graph.sparse_initializer[:]
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "sparse_value":
            value = _dense(node.attribute[0].sparse_tensor, folder)
            node.attribute[0].CopyFrom(helper.make_attribute("value", value))
        for inner in subgraphs(node):
            _make_dense(inner, folder)


def _dense(tensor: SparseTensorProto, folder: str) -> TensorProto:
    """The indices are either flat positions [entries] or coordinates [entries, axes]."""
    values = numpy_helper.to_array(tensor.values, folder)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    if values.size:
        index = numpy_helper.to_array(tensor.indices, folder)
        dense.flat[index if index.ndim == 1 else np.ravel_multi_index(tuple(index.T), dense.shape)] = values
    return numpy_helper.from_array(dense, tensor.values.name)
