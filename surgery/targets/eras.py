"""The target for a .pb when the user names none: any op, in a spelling that the source's own release loads."""

from __future__ import annotations

from ..ir import Node
from .definition import Definition
from .target import Target

# Hub ops that are younger than what a graph may have said in their place.
_OLDER_SPELLINGS = {
    "tf.BatchMatMulV2": "tf.BatchMatMul",
    "tf.ConcatV2": "tf.Concat",
    "tf.GatherV2": "tf.Gather",
    "tf.RealDiv": "tf.Div",
    "tf.Reciprocal": "tf.Inv",
}


class FaithfulGraphDef(Target):
    """Avoids a hub op only where it stands for its own older spelling in the user's file."""

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.has_preferences = True

    def avoids(self, node: Node) -> bool:
        return _OLDER_SPELLINGS.get(node.op) == node.source[0]
