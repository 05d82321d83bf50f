"""The ops that read a file's bytes. They have only types, so that a model that is cut after one knows its input."""

from __future__ import annotations

from ..ir import Node, Type
from .declare import impure


def _stated(node: Node, name: str) -> int | None:
    size = node.get(name, 0)
    return size if size > 0 else None


def _infer_recording(node: Node) -> list[Type]:
    return [Type("float32", (_stated(node, "desired_samples"), _stated(node, "desired_channels"))), Type("int32", ())]


def _infer_picture(node: Node) -> Type:
    return Type(node.get("dtype", "uint8"), (None, None, _stated(node, "channels")))


impure("DecodeWav", "contents", _infer_recording)
impure("DecodeBmp DecodeJpeg DecodePng", "contents", _infer_picture)
