"""Large weights go from their arrays straight into the file, or past 2 GB into a file of their own beside it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, checker, helper

from ...ir import Array
from .. import wire
from ..copying import contiguous

LARGEST_FILE = checker.MAXIMUM_PROTOBUF
_PAGE = 4096  # runtimes map external data that starts at a page


class Weights(NamedTuple):
    """An initializer of the main graph: its message without the data, and the data."""

    head: TensorProto
    array: Array

    @property
    def size(self) -> int:
        return self.array.size * self._stored_type.itemsize

    @property
    def _stored_type(self) -> np.dtype[np.generic]:
        return np.dtype(helper.tensor_dtype_to_np_dtype(self.head.data_type))

    def data(self) -> memoryview:
        return contiguous(self.array, self._stored_type).reshape(-1).view(np.uint8).data


def may_not_fit(size: int) -> bool:
    """Whether weights of so many bytes might make too large a file, with all else that a model holds."""
    return size > LARGEST_FILE // 2


def fit_in_one_file(proto: ModelProto, weights: Sequence[Weights]) -> bool:
    return proto.ByteSize() + sum(item.head.ByteSize() + item.size + 16 for item in weights) + 8 <= LARGEST_FILE


def in_one_message(proto: ModelProto, weights: Sequence[Weights]) -> ModelProto:
    for item in weights:
        proto.graph.initializer.append(item.head)
        proto.graph.initializer[-1].raw_data = bytes(item.data())
    return proto


def in_one_file(proto: ModelProto, weights: Sequence[Weights]) -> Iterator[bytes | memoryview]:
    """The pieces of the file. Only one tensor at a time is laid out in memory."""
    if not weights:
        yield proto.SerializeToString()
        return
    heads = []
    for item in weights:
        head = item.head.SerializeToString() + wire.header(TensorProto.RAW_DATA_FIELD_NUMBER, item.size)
        heads.append(wire.delimited(GraphProto.INITIALIZER_FIELD_NUMBER, head, item.size))
    encoded = memoryview(proto.SerializeToString())
    field = next(field for field in wire.fields(encoded) if field.number == ModelProto.GRAPH_FIELD_NUMBER)
    length = field.end - field.begin + sum(map(len, heads)) + sum(item.size for item in weights)
    yield from (encoded[: field.start], wire.header(field.number, length), encoded[field.begin : field.end])
    for head, item in zip(heads, weights):
        yield from (head, item.data())
    yield encoded[field.end :]


def with_external_data(proto: ModelProto, weights: Sequence[Weights], file: BinaryIO, location: str) -> ModelProto:
    """Write the weights to `file`, and make the model refer to them there, under the name `location`."""
    for item in weights:
        file.write(bytes(-file.tell() % _PAGE))
        proto.graph.initializer.append(item.head)
        tensor = proto.graph.initializer[-1]
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": file.tell(), "length": item.size}.items():
            tensor.external_data.add(key=key, value=str(value))
        file.write(item.data())
    return proto
