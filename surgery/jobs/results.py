"""What `fix` gives back."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import formats
from ..errors import MissingExtra, UsageError
from ..ir import CONST, INPUT, NONE, Model, Type
from ..limits import Limits
from ..rewrite import Carried, Change, Note
from ..targets.op_names import display_name
from .memory import Memory

if TYPE_CHECKING:
    from ..verification import Verdict


def count_ops(model: Model, format: str) -> Counter[str]:
    """How often each op occurs, under the name that it has in a file of that format."""
    named: Counter[str] = Counter()
    for op, count in Counter([node.op for node in model.walk()]).items():
        if op not in (CONST, INPUT, NONE):
            named[display_name(op, format)] += count
    return named


@dataclass
class Repaired:
    """A repaired model. Pass it to `save`, `check` or `verify`, or convert it with one of the `to_` methods.

    `path` is where it was written, if an output was named. `state` is what `state-to-io` made inputs and outputs.
    `verdict` is None if verification was off. `memory` has TFLite Micro's arena before and after.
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
    state: list[Carried]
    verdict: Verdict | None
    memory: Memory | None = None
    compile_command: str | None = None  # what turns the file into one that an accelerator runs
    weights_path: Path | None = None  # the external data of an ONNX model past 2 GB
    inputs: dict[str, Type] = field(default_factory=dict)  # of the main entry point
    outputs: dict[str, Type] = field(default_factory=dict)
    _contents: bytes | None = field(default=None, repr=False)
    _limits: Limits = field(default_factory=Limits, repr=False)

    @property
    def repairs(self) -> list[Change]:
        """The changes that a person would want to read of: not the respelling that every job starts with."""
        return [change for change in self.changes if not change.is_respelling and (change.removed or change.added)]

    def to_bytes(self) -> bytes:
        """The contents of the file."""
        if self.weights_path:
            raise UsageError(f"this model is two files, {self.path} and {self.weights_path}; copy or load those")
        if self._contents is None:
            assert self.path is not None
            self._contents = self.path.read_bytes()
        return self._contents

    @cached_property
    def model(self) -> Model:
        """The file, read back."""
        return formats.load(self.path if self.weights_path else self.to_bytes(), limits=self._limits)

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
        from ..formats.onnx import to_proto

        return to_proto(self.model)

    def to_graphsurgeon(self) -> Any:
        """An onnx-graphsurgeon `Graph`."""
        self._require("onnx")
        from ..formats.onnx import to_graphsurgeon

        return to_graphsurgeon(self.model)

    def as_dict(self) -> dict[str, Any]:
        """What `surgery fix --json` prints."""
        return {
            "output": str(self.path) if self.path else None,
            "format": self.format,
            "target": self.target,
            **(self.memory.as_dict() if self.memory else {}),
            "inputs": {name: str(type) for name, type in self.inputs.items()},
            "outputs": {name: str(type) for name, type in self.outputs.items()},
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
            "state": [
                {**item._asdict(), "initial": None if item.initial is None else item.initial.tolist()}
                for item in self.state
            ],
            "compile_command": self.compile_command,
            "verification": self.verdict.as_dict() if self.verdict else None,
        }

    def _require(self, format: str) -> None:
        if self.format != format:
            raise UsageError(f"this model was repaired as a .{self.format}; pass format='{format}' to fix")
