"""Tells from its content what a file is. Names are never trusted."""

from __future__ import annotations

import re
from contextlib import suppress
from enum import Enum, auto
from itertools import islice

from . import wire
from .files import decode_text

TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_HEAD = 1 << 16


class Kind(Enum):
    TFLITE = auto()
    ONNX = auto()
    GRAPH_DEF = auto()
    META_GRAPH = auto()
    SAVED_MODEL = auto()
    KERAS_HDF5 = auto()
    KERAS_JSON = auto()
    C_SOURCE = auto()
    CHECKPOINT = auto()
    CHECKPOINT_STATE = auto()
    ZIP = auto()
    TAR = auto()
    GZIP = auto()
    BZIP2 = auto()
    XZ = auto()


KERAS = (Kind.KERAS_HDF5, Kind.KERAS_JSON)
MODELS = (Kind.TFLITE, Kind.ONNX, Kind.GRAPH_DEF, Kind.META_GRAPH, Kind.SAVED_MODEL, *KERAS)


class NotAModel(Exception):
    """The message completes a sentence that starts with the file's name."""


PYTORCH = (
    "is a PyTorch or pickle file, which cannot be read without running code. "
    "Export it with torch.onnx.export, and give the .onnx file"
)
_UNKNOWN = (
    "is not a model: it is none of .tflite, TensorFlow graph, SavedModel, Keras, ONNX, or an archive or C array of one"
)

_MAGIC: tuple[tuple[bytes, Kind | str], ...] = (
    (rb".{4}TFL3", Kind.TFLITE),
    (rb"PK(\x03\x04|\x05\x06)", Kind.ZIP),
    (rb"\x1f\x8b", Kind.GZIP),
    (rb"BZh[1-9]1AY", Kind.BZIP2),
    (rb"\xfd7zXZ\x00", Kind.XZ),
    (rb".{257}ustar(\x0000|  \x00)", Kind.TAR),
    (rb"\x89HDF\r\n", Kind.KERAS_HDF5),
    (rb"\x80[\x02-\x05]", PYTORCH),
    (
        rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd",
        "is a 7z, RAR or Zstandard archive. Unpack it, and give the model in it",
    ),
    (rb"\x93NUMPY|GGUF|.{4}\x00{4}\{\"", "holds only weights, and no graph. Give the model that they belong to"),
    (rb".{4}ORTM", "is in ONNX Runtime's own format. Give the .onnx file that it was made from"),
    (rb".{4}TFL[0-2]", "is a .tflite from before TensorFlow 1.5, which no runtime reads. Convert the model again"),
    (rb"\x89PNG|\xff\xd8\xff|%PDF", "is a picture or a document, not a model"),
    (rb"\x00{64}", "starts with nothing but zeros, as an incomplete download does. Download or copy it again"),
)
# Matched against the start of a text, after its comments.
_OPENINGS: tuple[tuple[str, Kind | str], ...] = (
    (r"(node|versions|library)\s*:?\s*[{<\[]", Kind.GRAPH_DEF),
    (r"(meta_info_def|graph_def)\s*:?\s*[{<]", Kind.META_GRAPH),
    (r"saved_model_schema_version\s*:|meta_graphs\s*:?\s*[{<]", Kind.SAVED_MODEL),
    (r"model_checkpoint_path\s*:", Kind.CHECKPOINT_STATE),
    (
        r"version https://(git-lfs|hawser)",
        "is a Git LFS pointer, not the model itself. Run `git lfs pull` in its repository, or download the raw file",
    ),
    (
        r"(?i)<(!doctype|html|head|body|\?xml|!--)",
        "is a web page (HTML or XML), not a model. Download it again from the link to the raw file",
    ),
    (r"(item|entry)\s*:?\s*\{", "is a label map, not a graph. Give the model that it came with"),
    (r"ir_version\s*:", "is an ONNX model as text. Save it in binary with onnx.save, and give that"),
    (r'(?s)\{.*"(weightsManifest|modelTopology)"', "is a TensorFlow.js model. Give the SavedModel it was made from"),
    (r'(?s)\{.*"class_name"', Kind.KERAS_JSON),
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_OP_NAME = re.compile(rb"[A-Za-z_][ -~]*")


def sniff(data: memoryview) -> Kind:
    """What the bytes are. Raises `NotAModel` if they are nothing that can lead to a model."""
    if not data:
        raise NotAModel("is empty (0 bytes). Download or copy it again")
    head = bytes(data[:512])
    found = next((kind for magic, kind in _MAGIC if re.match(magic, head, re.DOTALL)), None)
    if found is not Kind.TFLITE and data[-8:] == TABLE_MAGIC and not isinstance(found, Kind):
        return Kind.CHECKPOINT
    if found is None:
        text = text_head(data)
        found = _protobuf_kind(data) if text is None else _text_kind(text)
    if isinstance(found, str):
        raise NotAModel(found)
    return found


def text_head(data: memoryview) -> str | None:
    """The start of a text file; None for a binary one."""
    return None if _CONTROL_CHARACTER.search(decode_text(data[:4096])[:1024]) else decode_text(data[:_HEAD])


def _text_kind(text: str) -> Kind | str:
    opening = re.sub(r"(?m)^[ \t]*#.*", "", text).lstrip()
    for pattern, kind in _OPENINGS:
        if re.match(pattern, opening):
            return kind
    if re.search(r"\b(char|u?int8_t|byte|u8|uint8)\b[^;=]{0,200}\[|\A(0[xX][0-9a-fA-F]{2},\s*){8}", opening):
        return Kind.C_SOURCE
    if not text.strip():
        return "is empty but for white space. Download or copy it again"
    return f"is text, but not a model: it starts with {text.strip().splitlines()[0][:40]!r}"


def _leading_fields(data: memoryview) -> list[wire.Field]:
    """The first fields of what may be a damaged message."""
    found: list[wire.Field] = []
    with suppress(wire.WireError):
        for field in islice(wire.fields(data, partial=True), 12):
            found.append(field)
    return found


def _protobuf_kind(data: memoryview) -> Kind | str:
    """All four messages are told apart by their first fields, so that a truncated one is still recognised."""
    leading = _leading_fields(data)
    tags = {(field.number, field.kind) for field in leading}
    first = {field.number: data[field.begin : field.end] for field in reversed(leading) if field.kind == wire.BYTES}
    if (1, wire.VARINT) in tags:
        if first.keys() == {2} and data[:2] == b"\x08\x01":
            return Kind.SAVED_MODEL
        return Kind.ONNX if 7 in first or 8 in first else _UNKNOWN
    if 1 not in first:
        return _UNKNOWN
    inner = {field.number: first[1][field.begin : field.end] for field in _leading_fields(first[1])}
    if 2 in inner and _OP_NAME.fullmatch(inner[2][:256]):
        return Kind.GRAPH_DEF
    if 2 in first or (2 in inner and inner[2][:1] == b"\n"):
        return Kind.META_GRAPH
    return Kind.GRAPH_DEF if inner.keys() == {1} and leading[0].end > len(data) else _UNKNOWN
