"""Names for the sizes that a model leaves open. Several importers refuse an open size that has none."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from onnx import ModelProto, ValueInfoProto, checker, shape_inference

from .weights import Weights


def _sizes(port: ValueInfoProto) -> Any:
    return port.type.tensor_type.shape.dim


def _unnamed(ports: Sequence[ValueInfoProto]) -> Iterator[tuple[int, int, Any]]:
    for position, port in enumerate(ports):
        yield from ((position, axis, size) for axis, size in enumerate(_sizes(port)) if not size.WhichOneof("value"))


def name_open_sizes(proto: ModelProto, weights: Sequence[Weights]) -> None:
    """Each open size of an input gets a name of its own, since runtimes take sizes of one name to be equal.

    An output's size gets the name of the input's that it is known to equal, or else the kind of name that `onnx` gives.
    """
    graph, given = proto.graph, set[str]()
    for position, axis, size in _unnamed(graph.input):
        name = re.sub(r"^(?=\d)|\W", "_", f"{graph.input[position].name}_{axis}", flags=re.ASCII)
        size.dim_param = name if name not in given else f"{name}_{position}"
        given.add(size.dim_param)
    unnamed = list(_unnamed(graph.output))
    inferred = _inferred_outputs(proto, weights) if unnamed and given else graph.output
    for count, (position, axis, size) in enumerate(unnamed):
        found = _sizes(inferred[position])[axis].dim_param
        size.dim_param = found if found in given else f"unk__{count}"


def _inferred_outputs(proto: ModelProto, weights: Sequence[Weights]) -> Sequence[ValueInfoProto]:
    outline = ModelProto()
    outline.CopyFrom(proto)
    outline.graph.initializer.extend(item.head for item in weights)
    with suppress(shape_inference.InferenceError, checker.ValidationError, ValueError):
        outline = shape_inference.infer_shapes(outline, data_prop=True)
    return list(outline.graph.output)
