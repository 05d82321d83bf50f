"""ONNX files and objects. `onnx` is an optional dependency, imported only when one of these functions is called."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...errors import MissingExtra
from ...ir import Model
from ...limits import Limits

__all__ = ["from_object", "read", "to_graphsurgeon", "to_proto", "write"]

_DEFAULT_LIMITS = Limits()


def require(module: str, purpose: str, extra: str = "onnx") -> None:
    if importlib.util.find_spec(module) is None:
        raise MissingExtra(purpose, extra)


def read(data: memoryview, *, name: str, folder: Path | None, limits: Limits) -> Model:
    """`folder` is where the model's external data lies."""
    require("onnx", "Reading ONNX")
    from .container import parse
    from .reader import read_model

    model = read_model(parse(data), folder, limits)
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


def to_proto(model: Model, limits: Limits = _DEFAULT_LIMITS) -> Any:
    """The model as an `onnx.ModelProto`."""
    require("onnx", "Writing ONNX", "onnx" if model.format == "onnx" else "all")
    from .export import in_onnx_ops
    from .writer import write_model

    return write_model(in_onnx_ops(model, limits))


def to_graphsurgeon(model: Model, limits: Limits = _DEFAULT_LIMITS) -> Any:
    """The model as an onnx-graphsurgeon `Graph`."""
    require("onnx_graphsurgeon", "Making a graphsurgeon Graph")
    import onnx_graphsurgeon

    return onnx_graphsurgeon.import_onnx(to_proto(model, limits))


def write(model: Model, limits: Limits) -> Iterable[bytes]:
    return [to_proto(model, limits).SerializeToString()]
