"""The targets for when the user names none: whatever loaded the source should load the result."""

from __future__ import annotations

from ..ir import Node
from ..ir.traits import SameAs, find_trait
from .definition import Definition
from .target import Target


class FaithfulGraphDef(Target):
    """Takes any op. Avoids a hub op only where it stands for its own older spelling in the user's file."""

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.has_preferences = True

    def avoids(self, node: Node) -> bool:
        read = find_trait(node.source[0], SameAs)
        return read is not None and read.is_older and node.op in (read.op, read.also)


class FaithfulFlatbuffer(Target):
    """Takes every node of the user's file as it is. What a pass builds must be a builtin that LiteRT runs, unless it
    stands for a Flex op and cannot be one.
    """

    def __init__(self, definition: Definition, litert: Target) -> None:
        super().__init__(definition)
        self.has_preferences = True
        self._litert = litert

    def objection(self, node: Node, final: bool = False) -> str | None:
        was_flex = node.op.startswith("tf.") and node.source[0].startswith("Flex")
        return None if node.origin is not None or was_flex else self._litert.objection(node, final)

    def avoids(self, node: Node) -> bool:
        return node.origin is None and node.op.startswith("tf.")
