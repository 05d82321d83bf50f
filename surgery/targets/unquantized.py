"""How a target looks to the repairs while a model that is going to be quantized is still in float."""

from __future__ import annotations

from ..dialects.tflite import integers
from ..errors import Reason
from ..ir import Node
from .op_names import display_name
from .target import Target


class Unquantized(Target):
    """Takes a float node if `target` runs its integer form. One that it runs only in float is avoided."""

    def __init__(self, target: Target, dtype: str) -> None:
        super().__init__(target.definition)
        self.has_preferences = True
        self._target, self._dtype = target, dtype

    def objection(self, node: Node, final: bool = False) -> str | None:
        objection = self._target.objection(node)
        if objection is None or self._becomes_integer(node):
            return None
        if Reason(objection).flag == "--quantize":  # which the user has given
            return f"{self.name} has no floats, and no integer form of this {display_name(node.op, self.format)}"
        return objection

    def avoids(self, node: Node) -> bool:
        return self._target.avoids(node) or (_has_floats(node) and not self._becomes_integer(node))

    def _becomes_integer(self, node: Node) -> bool:
        if not _has_floats(node):
            return False
        # Conversions cancel. The quantizer spells any function of one tensor itself, and a division as a product.
        if node.op in ("tfl.QUANTIZE", "tfl.DEQUANTIZE", "tfl.VARIABLE_TENSOR"):
            return True
        if node.op == "tfl.DIV":
            node = Node("tfl.MUL", node.inputs, [node.output.type], node.attrs)
        if integers.is_pointwise(node) and len({value for value in node.inputs if value.const is None}) == 1:
            return True
        return not node.is_hybrid and integers.runnable_form(node, self._dtype, self._runs) is not None

    def _runs(self, node: Node) -> bool:
        return self._target.objection(node) is None


def _has_floats(node: Node) -> bool:
    return any(map(integers.is_real, (*node.inputs, *node.outputs)))


def before_quantizing(target: Target, mode: str) -> Target:
    """The target for the float model, given the mode of `--quantize`."""
    return Unquantized(target, mode) if mode in integers.BIAS_TYPES else target
