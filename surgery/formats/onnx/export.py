from __future__ import annotations

from ...ir import Model
from ...limits import Limits


def in_onnx_ops(model: Model, limits: Limits) -> Model:
    return model
