"""Protobuf's text format (.pbtxt), turned into the binary one."""

from __future__ import annotations

from typing import Any

from google.protobuf import text_format

from ...errors import ModelError
from ..files import decode_text
from .schema import message

# Messages that the schema lists only in part. Anywhere else an unknown field is a typing mistake, and skipping it
# would silently change the graph.
_OPEN = {"Unread", "MetaGraphDef", "MetaInfo", "Saver", "SignatureDef", "SavedObject", "Trace"}


class _Parser(text_format._Parser):
    def _MergeField(self, tokenizer: Any, message: Any, *others: Any) -> None:
        self.allow_unknown_field = message.DESCRIPTOR.name in _OPEN
        super()._MergeField(tokenizer, message, *others)


def to_binary(data: memoryview, message_name: str, label: str) -> memoryview:
    lines = decode_text(data).rstrip("\x1a\n").split("\n")
    parsed = message(message_name)()
    try:
        _Parser().MergeLines(lines, parsed)
    except RecursionError:
        raise ModelError(f"{label} is damaged: it is nested without end") from None
    except (text_format.ParseError, ValueError) as error:
        line = error.GetLine() if isinstance(error, text_format.ParseError) else None
        cause = str(error).rpartition("': ")[2].partition(" : ")[2] or str(error).rpartition("': ")[2]
        state = "is truncated" if line is not None and line >= len(lines) else "is not a valid text graph"
        place = f" at line {line}" if line else ""
        raise ModelError(f"{label} {state}{place}: {cause.replace('surgery.', '')[:200]}") from error
    return memoryview(parsed.SerializeToString())
