"""Weights that a model keeps in other files."""

from __future__ import annotations

from pathlib import Path

from onnx import ModelProto, TensorProto

from ...dialects.onnx.protos import COMPUTABLE, dtype_of
from ...errors import ModelError
from ..files import map_file
from .container import all_nodes, subgraphs


class ExternalData:
    """Maps the files that the model at `path` refers to, and lists them in `files`."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.files: dict[Path, memoryview] = {}

    def load(self, model: ModelProto) -> dict[str, memoryview]:
        """Returns, by name, views of the main graph's weights. Any other external tensor is read into its message."""
        graphs, tensors = [model.graph], []
        for node in all_nodes(model):
            graphs += subgraphs(node)
            tensors += [tensor for attribute in node.attribute for tensor in (attribute.t, *attribute.tensors)]
        for graph in graphs:
            tensors += graph.initializer
            tensors += [part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices)]
        mappable = (tensor for tensor in model.graph.initializer if dtype_of(tensor.data_type) in COMPUTABLE)
        views = {tensor.name: self._take(tensor) for tensor in mappable if tensor.data_location == TensorProto.EXTERNAL}
        for tensor in tensors:
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor.raw_data = bytes(self._take(tensor))
        return views

    def _take(self, tensor: TensorProto) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
        subject = f"the weights of '{tensor.name}' are in '{entries.get('location', '')}'"
        try:
            data = self._mapped(entries.get("location", ""), subject)
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", len(data) - offset))
        except (OSError, ValueError) as error:
            raise ModelError(f"{subject}, which cannot be read: {error}") from error
        if min(offset, length) < 0 or offset + length > len(data):
            raise ModelError(f"{subject}, which is truncated: it has {len(data):,} bytes of {offset + length:,}")
        return data[offset : offset + length]

    def _mapped(self, location: str, subject: str) -> memoryview:
        if self._path is None:
            raise ModelError(f"{subject}, which cannot be found without the model's folder; give the model by its path")
        folder = self._path.parent
        path = (folder / location).resolve()
        # A download cache makes the model and its data links into one folder.
        is_plain = not Path(location).is_absolute() and ".." not in Path(location).parts
        if not path.is_relative_to(folder.resolve()) and not (is_plain and path.parent == self._path.resolve().parent):
            raise ModelError(f"{subject}, which is outside the model's folder; copy the file beside the model")
        if not path.is_file():
            raise ModelError(f"{subject}, which is missing from {folder}")
        if path not in self.files:
            self.files[path] = map_file(path)
        return self.files[path]
