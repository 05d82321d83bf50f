"""What `fix` gives back."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import formats
from .errors import MissingExtra, UsageError
from .ir import CONST, INPUT, NONE, Model
from .limits import Limits
from .refusals import display_op
from .rewrite import Change, Note

if TYPE_CHECKING:
    from .verification import Verdict


def count_ops(model: Model) -> Counter[str]:
    """How often each op occurs, under the name that it has in the model's file."""
    return Counter(display_op(node.op) for node in model.walk() if node.op not in (CONST, INPUT, NONE))


@dataclass
class Repaired:
    """A repaired model. Pass it to `save`, `check` or `verify`, or convert it with one of the `to_` methods.

    `path` is where it was written, if an output was named. `verdict` is None if verification was off.
    """

    format: str
    target: str | None
    path: Path | None
    size_before: int
    size_after: int
    ops_before: Counter[str]
    ops_after: Counter[str]
    changes: list[Change]
    notes: list[Note]
    verdict: Verdict | None
    _contents: bytes | None = field(default=None, repr=False)
    _limits: Limits = field(default_factory=Limits, repr=False)

    def to_bytes(self) -> bytes:
        """The contents of the file."""
        if self._contents is None:
            assert self.path is not None
            self._contents = self.path.read_bytes()
        return self._contents

    @cached_property
    def model(self) -> Model:
        """The file, read back."""
        return formats.load(self.to_bytes(), limits=self._limits)

    def to_graph_def(self) -> Any:
        """A TensorFlow `GraphDef`."""
        self._require("pb")
        try:
            from tensorflow.core.framework.graph_pb2 import GraphDef
        except ImportError as error:
            raise MissingExtra("making a GraphDef object", "tensorflow") from error
        return GraphDef.FromString(self.to_bytes())

    def to_onnx(self) -> Any:
        """An `onnx.ModelProto`."""
        self._require("onnx")
        from .formats.onnx import to_proto

        return to_proto(self.model)

    def to_graphsurgeon(self) -> Any:
        """An onnx-graphsurgeon `Graph`."""
        self._require("onnx")
        from .formats.onnx import to_graphsurgeon

        return to_graphsurgeon(self.model)

    def as_dict(self) -> dict[str, Any]:
        """What `surgery fix --json` prints."""
        return {
            "output": str(self.path) if self.path else None,
            "format": self.format,
            "target": self.target,
            "size_before": self.size_before,
            "size_after": self.size_after,
            "ops_before": dict(self.ops_before),
            "ops_after": dict(self.ops_after),
            "changes": [
                {
                    "pass": change.name,
                    "count": change.count,
                    "removed": dict(change.removed),
                    "added": dict(change.added),
                }
                for change in self.changes
            ],
            "notes": [note._asdict() for note in self.notes],
            "verification": self.verdict.as_dict() if self.verdict else None,
        }

    def _require(self, format: str) -> None:
        if self.format != format:
            raise UsageError(f"this model was repaired as a .{self.format}; pass format='{format}' to fix")
