"""ONNX files and objects. `onnx` is an optional dependency, imported only when one of these functions is called."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import MissingExtra, Refusal, UsageError
from ...ir import Graph, Model, Node, Value
from ...limits import Limits

if TYPE_CHECKING:
    from onnx import ModelProto

    from .weights import Weights

__all__ = ["from_object", "read", "to_graphsurgeon", "to_proto", "write", "write_file"]

DEFAULT_OPSET = 17  # for models that were not ONNX before: ONNX Runtime has read it since 1.12
_DEFAULT_LIMITS = Limits()


def require(module: str, purpose: str, extra: str = "onnx") -> None:
    if importlib.util.find_spec(module) is None:
        raise MissingExtra(purpose, extra)


def newest_opset() -> int:
    """The newest that the installed `onnx` knows."""
    from onnx import defs

    return defs.onnx_opset_version()


def lowest_ir_version(opset: int) -> int:
    from onnx import helper

    return min(row[1] for row in helper.VERSION_TABLE if row[2] >= min(opset, newest_opset()))


def declared_dtype(value: Value) -> str | None:
    """The element type that an ONNX file gives a tensor, whatever its node computes."""
    from onnx import ValueInfoProto

    from ...dialects.onnx.protos import dtype_of

    code = value.origin.type.tensor_type.elem_type if isinstance(value.origin, ValueInfoProto) else 0
    return dtype_of(code) if code else None


def is_declared_without_shape(value: Value) -> bool:
    """The standard wants a shape for each port, but ONNX Runtime does not."""
    from onnx import ValueInfoProto

    return isinstance(value.origin, ValueInfoProto) and not value.origin.type.tensor_type.HasField("shape")


def standard_body(node: Node, limits: Limits) -> Graph | None:
    """The graph by which ONNX defines a node's op in terms of others; None if it does not."""
    from . import functions

    return functions.standard_body(node, limits)


def read(data: memoryview, *, name: str, path: Path | None, limits: Limits) -> Model:
    """External data is looked for beside `path`."""
    require("onnx", "Reading ONNX")
    from .container import parse
    from .reader import read_model

    model = read_model(parse(data), path, limits)
    model.name, model.file_size = name, len(data)
    return model


def from_object(source: Any, limits: Limits = _DEFAULT_LIMITS) -> Model:
    """Read an `onnx.ModelProto` or an onnx-graphsurgeon `Graph`, which is left as it is."""
    import onnx

    from .reader import read_model

    proto = onnx.ModelProto()
    if isinstance(source, onnx.ModelProto):
        proto.CopyFrom(source)
    else:
        import onnx_graphsurgeon

        proto = onnx_graphsurgeon.export_onnx(source, do_type_check=False)
    return read_model(proto, None, limits)


def _written(model: Model, limits: Limits) -> tuple[ModelProto, list[Weights], bool]:
    """The message, the weights that it still lacks, and whether one file holds both."""
    require("onnx", "Writing ONNX")
    from .export import in_onnx_ops
    from .weights import fit_in_one_file
    from .writer import write_model

    proto, large = write_model(in_onnx_ops(model, limits))
    return proto, large, fit_in_one_file(proto, large)


def _whole(model: Model, limits: Limits) -> tuple[ModelProto, list[Weights]]:
    proto, large, fits = _written(model, limits)
    if not fits:
        raise Refusal(
            f"the weights take {sum(item.size for item in large):,} bytes, and one ONNX message holds 2 GB. "
            "Name an output file, and they are written beside it as external data"
        )
    return proto, large


def to_proto(model: Model, limits: Limits = _DEFAULT_LIMITS) -> Any:
    """The model as an `onnx.ModelProto`."""
    parts = _whole(model, limits)
    from .weights import in_one_message

    return in_one_message(*parts)


def to_graphsurgeon(model: Model, limits: Limits = _DEFAULT_LIMITS) -> Any:
    """The model as an onnx-graphsurgeon `Graph`."""
    require("onnx_graphsurgeon", "Making a graphsurgeon Graph")
    import onnx_graphsurgeon

    return onnx_graphsurgeon.import_onnx(to_proto(model, limits))


def write(model: Model, limits: Limits) -> Iterable[bytes | memoryview]:
    parts = _whole(model, limits)
    from .weights import in_one_file

    return in_one_file(*parts)


def write_file(model: Model, path: Path, destination: Path, limits: Limits) -> None:
    """Past 2 GB, the weights go into `path` with `.data` added. Both are later moved to the folder `destination`."""
    proto, large, fits = _written(model, limits)
    from .weights import in_one_file, with_external_data

    if not fits:
        beside = path.with_name(f"{path.name}.data")
        if (destination / beside.name).resolve() in getattr(model.origin, "data_files", ()):
            raise UsageError(f"the weights would go into '{beside.name}', which holds the input's; name another output")
        with beside.open("wb") as file:
            proto, large = with_external_data(proto, large, file, beside.name), []
    with path.open("wb") as file:
        file.writelines(in_one_file(proto, large))
