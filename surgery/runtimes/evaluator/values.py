"""What flows through the evaluator besides arrays, and how it fails."""

from __future__ import annotations

from typing import Any

from ...errors import SurgeryError
from ...ir import Array, Node


class EvaluationError(SurgeryError):
    """A node does not take the operands that it got. Other inputs might do."""


class CannotEvaluate(EvaluationError):
    """The evaluator lacks an op, or the model lacks a value, whatever the inputs are."""


def describe(node: Node) -> str:
    return f"{node.op.removeprefix('tf.')} '{node.name}'"


class Dead:
    """What TensorFlow 1 sends down the side of a Switch that is not taken."""


DEAD = Dead()


class Failed:
    """Stands for a result that could not be computed. It is an error only if an output or the state needs it."""

    def __init__(self, error: EvaluationError) -> None:
        self.error = error


class Cell:
    """A variable. As a value it is a resource handle, which ops pass on without reading."""

    def __init__(self, name: str, content: Array | None) -> None:
        self.name = name
        self.content = content

    def read(self) -> Array:
        if self.content is None:
            raise CannotEvaluate(f"the variable '{self.name}' has no value")
        return self.content


class Reference:
    """A TensorFlow 1 variable or a TFLite variable tensor: it is read at the moment when an op uses it."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell


class Maybe:
    """The value of TensorFlow's Optional ops."""

    def __init__(self, values: list[Any] | None) -> None:
        self.values = values
