"""What a runtime accepts, as the passes see it."""

from __future__ import annotations

from ..ir import Node


class Target:
    """`check` and `fix` both ask `objection`, so they cannot disagree."""

    name: str
    format: str  # "tflite", "pb" or "onnx"
    description: str = ""
    runtime: str = ""  # what runs its files in verification: "litert", "tflite-micro", "tensorflow", "onnxruntime"
    static_shapes: bool = False  # every size must be fixed
    scalars: bool = True  # it takes rank-0 data
    has_preferences: bool = False  # `avoids` may say yes

    def objection(self, node: Node, final: bool = False) -> str | None:
        """Why the runtime refuses a node or runs it wrongly; None if it takes it. Nested graphs are not looked at.

        The node may be detached. Until `final`, what `Phase.FINISH` repairs (rank 0) is let through.
        """
        raise NotImplementedError

    def avoids(self, node: Node) -> bool:
        """Whether a legal node should still be replaced, if that can be done."""
        return False

    def has(self, op: str) -> bool:
        """Whether the target has this very op ("tfl.ADD", "tf.Add", "while", "if", "state.read") in some form."""
        raise NotImplementedError

    def runtime_error(self, node: Node) -> str | None:
        """What the runtime would print on meeting a node that it refuses."""
        return None
