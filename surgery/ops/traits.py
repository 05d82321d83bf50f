"""The traits that ops declare. Ask a node for one with `node.trait(Layer)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import Decline
from ..ir import Array, Builder, Value
from .windows import Window


class Layer(NamedTuple):
    """Each channel of the result is linear in the weights. `data`, `weights` and `bias` are operand positions.

    `channel_axes` are the axes of the weights that run over the result's channels. `trailing` is the number of axes
    that the result has after its channels.
    """

    channel_axes: tuple[int, ...]
    data: int = 0
    weights: int = 1
    bias: int | None = None
    trailing: int = 0


class Sliding(NamedTuple):
    """The op slides a window over its data: one `Window` for each spatial axis."""

    windows: tuple[Window, ...]


class Convolution(NamedTuple):
    """The axes of a convolution's weights: the first spatial one, one group's depth, and the one that groups split.

    `dilated(steps)` gives the attributes that set its dilation. A depthwise convolution has no `depth_axis`.
    """

    kernel_axis: int
    depth_axis: int | None
    group_axis: int
    dilated: Callable[[Sequence[int]], dict[str, Any]]


class Recurrent(NamedTuple):
    """A fused recurrent op, which updates its `state` operands in place. It `streams` if it sees one step a run."""

    state: tuple[int, ...]
    batch_axis: int
    streams: bool


@dataclass(frozen=True)
class Slicing:
    """What the op takes of its operand, as a NumPy index that names every axis."""

    index: Sequence[slice | int | None]


class SizedByData:
    """The size of the op's result depends on the values of its operands."""


class Suppresses(NamedTuple):
    """The op picks the best boxes. `scores(operands, results)` gives theirs in the order picked, and 0 for padding."""

    scores: Callable[[Sequence[Array], Sequence[Array]], Array]


class FusesActivation:
    """The op applies the function that its attribute `OPTION` names to its result."""

    OPTION = "fused_activation_function"

    @staticmethod
    def apply(b: Builder, x: Value, function: str) -> Value:
        """Build such a function from hub ops."""
        if function == "NONE":
            return x
        if function == "RELU_N1_TO_1":
            return b.op("tf.Minimum", b.op("tf.Maximum", x, -1), 1)
        if function not in ("RELU", "RELU6", "TANH"):
            raise Decline(f"the fused activation {function} has no equivalent")
        return b.op(f"tf.{function.capitalize()}", x)
