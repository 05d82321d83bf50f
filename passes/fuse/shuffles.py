"""Channel shuffles vanish into the weights of the convolutions around them.

ShuffleNets join two halves, shuffle the channels and split them again. No order of the channels is better than another
to a convolution. So each one here stores its results in the order in which they are needed, and reads them as they lie.

Conv -> Concat -> Gather -> Slice -> Conv   =>   Conv with its filters sorted -> Slices -> Concat -> Conv, sorted alike
"""

from __future__ import annotations

from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from surgery.ext import Context, Graph, Model, Node, Phase, RuleBuilder, Runs, Slicing, Value, graph_pass, replace

from ..order import Fuse

_MOST_RUNS = 12  # slices for one convolution, beyond which a gather is no slower
_MOST_STEPS = 4  # of bias and activation after a convolution


class Channel(NamedTuple):
    source: Value
    position: int


def _plain_convolution(node: Node) -> bool:
    """One with constant float filters, each of which reads every channel."""
    if node.op != "tf.Conv2D" or node.is_quantized or node["data_format"] != "NHWC" or node.inputs[1].const is None:
        return False
    return (node.inputs[0].shape or (None,))[-1] == node.inputs[1].static_shape()[2]


def _is_elementwise(node: Node) -> bool:
    if node.op == "tf.BiasAdd":
        return node["data_format"] == "NHWC" and not node.is_quantized
    return node.op.startswith(("tf.", "nn.")) and bool(node.spec and node.spec.elementwise) and not node.is_quantized


def _sorted(b: RuleBuilder, value: Value, order: list[int]) -> Value:
    """A constant that has an entry for each channel, in another order; any other value as it is."""
    is_per_channel = value.const is not None and value.const.shape[-1:] == (len(order),)
    return b.const(value.constant()[..., order], value.dtype) if is_per_channel else value


def _picked(value: Value) -> list[int] | None:
    """The channels of its first operand that a node gives, if it does nothing else."""
    node = value.node
    if node.op not in ("tf.GatherV2", "tf.Slice", "tf.StridedSlice") or node.is_quantized or value.rank != 4:
        return None
    old, new = node.inputs[0].shape, value.shape
    if not old or not new or len(old) != 4 or old[:3] != new[:3] or None in old[1:] or not old[3]:
        return None
    if any(operand.const is None for operand in node.inputs[1:]):
        return None
    if node.op == "tf.GatherV2":
        return node["indices"] if node["axis"] == 3 and not node["batch_dims"] else None
    if node.op == "tf.Slice":
        return None if any(node["begin"][:3]) else list(range(node["begin"][3], old[3]))[: new[3]]
    index = slicing.index if (slicing := node.trait(Slicing)) else ()
    is_whole = len(index) == 4 and all(run in (slice(None, None, 1), slice(0, None, 1)) for run in index[:3])
    return list(range(old[3])[index[3]]) if is_whole and isinstance(index[3], slice) else None


def _joins_channels(node: Node) -> bool:
    is_plain = node.op == "tf.ConcatV2" and not node.is_quantized and node.get("axis") in (3, -1)
    return is_plain and all(part.shape and len(part.shape) == 4 and part.shape[3] for part in node.inputs[:-1])


class _Shuffles:
    def __init__(self, graph: Graph, context: Context) -> None:
        self._context = context
        self._channels: dict[Value, list[Channel]] = {}  # of each tensor that only rearranges those of others
        shuffled: set[Value] = set()
        for value in (node.output for node in graph.ordered() if node.inputs and len(node.outputs) == 1):
            node = value.node
            if (picked := _picked(value)) is not None:
                whole = self._of(node.inputs[0])
                self._channels[value] = [whole[position] for position in picked]
            elif _joins_channels(node):
                self._channels[value] = [channel for part in node.inputs[:-1] for channel in self._of(part)]
            if value in self._channels and (node.op == "tf.GatherV2" or not shuffled.isdisjoint(node.inputs)):
                shuffled.add(value)
        # Those that something other than a rearrangement reads.
        self._needed = [
            value
            for value in self._channels
            if value in shuffled and (value.is_output or any(map(self._computes, [user for user, _ in value.uses])))
        ]

    def _computes(self, node: Node) -> bool:
        return not node.outputs or node.output not in self._channels

    def _of(self, value: Value) -> list[Channel]:
        return self._channels.get(value) or [Channel(value, at) for at in range((value.shape or (0,))[-1] or 0)]

    def absorb(self) -> None:
        readers: dict[Channel, list[int]] = {}
        for number, value in enumerate(self._needed):
            for channel in self._channels[value]:
                readers.setdefault(channel, []).append(number)
        stored: dict[Channel, Channel] = {}
        for source in dict.fromkeys(channel.source for channel in readers):
            order = sorted(self._of(source), key=lambda channel: readers.get(channel, []))
            moved = self._sorted_source(source, [channel.position for channel in order])
            stored.update({channel: Channel(moved, at) if moved else channel for at, channel in enumerate(order)})
        for value in self._needed:
            self._rebuild(value, [stored[channel] for channel in self._channels[value]])

    def _sorted_source(self, source: Value, order: list[int]) -> Value | None:
        """Make the convolution behind `source` give its channels in another order, and return that result.

        A gather takes the place of `source`, and goes once nothing reads it.
        """
        steps = _since_convolution(source)
        if order == sorted(order) or steps is None:
            return None
        b, moved = RuleBuilder(self._context), dict[Value, Value]()
        for step in steps:
            operands = [moved.get(value) or _sorted(b, value, order) for value in step.inputs]
            (moved[step.output],) = b.copy(step, [step.inputs[0], operands[1]] if step is steps[0] else operands)
        replace(source.node, b, b.op("tf.GatherV2", moved[source], np.argsort(order).astype(np.int32), 3))
        return moved[source]

    def _rebuild(self, value: Value, channels: list[Channel]) -> None:
        sources = list(dict.fromkeys(channel.source for channel in channels))
        order = sorted(range(len(channels)), key=lambda at: (sources.index(channels[at].source), channels[at].position))
        lying = enumerate(channels[at] for at in order)
        runs = [list(run) for _, run in groupby(lying, lambda pair: (pair[1].source, pair[1].position - pair[0]))]
        if len(runs) > _MOST_RUNS or value.node.graph is None or any(x.node.graph is None for x in sources):
            return
        b = RuleBuilder(self._context)
        parts = [
            b.op("tf.Slice", run[0][1].source, [0, 0, 0, run[0][1].position], [-1, -1, -1, len(run)]) for run in runs
        ]
        joined = b.op("tf.ConcatV2", *parts, 3) if len(parts) > 1 else parts[0]
        restored = b.op("tf.GatherV2", joined, np.argsort(order).astype(np.int32), 3)
        replace(value.node, b, restored if order != sorted(order) else joined)


def _since_convolution(value: Value) -> list[Node] | None:
    """A convolution, and the ops on single elements that lead from it to `value`, if nothing else reads them."""
    steps, pending = dict[Node, None](), [value.node]
    while pending and len(steps) <= _MOST_STEPS:
        node = pending.pop()
        steps[node] = None
        if not _plain_convolution(node):
            if not _is_elementwise(node):
                return None
            pending += [operand.node for operand in node.inputs if operand.const is None]
    graph, inner = value.node.graph, [node.output for node in steps if node is not value.node]
    if pending or graph is None or sum(map(_plain_convolution, steps)) != 1:
        return None
    if any(x.is_output or x.shape != value.shape or any(user not in steps for user, _ in x.uses) for x in inner):
        return None
    return sorted(steps, key=lambda node: len(graph.ancestors([node]).intersection(steps)))


def _permutation(value: Value) -> list[int] | None:
    picked = _picked(value) if value.node.op == "tf.GatherV2" else None
    return picked if picked and sorted(picked) == list(range((value.node.inputs[0].shape or (0,))[-1] or 0)) else None


def _moved_past(node: Node, b: RuleBuilder) -> Value | None:
    """A node that reads permuted channels, as one that reads them as they lie."""
    computed = [value for value in node.inputs if value.const is None]
    order = _permutation(computed[0]) if computed and not node.is_quantized else None
    if order is None or any(_permutation(value) != order for value in computed):
        return None
    back, operands = np.argsort(order).tolist(), [x.node.inputs[0] if x in computed else x for x in node.inputs]
    is_depthwise = node.op == "tf.DepthwiseConv2dNative" and node["data_format"] == "NHWC"
    if _plain_convolution(node) or (
        is_depthwise and computed == [node.inputs[0]] and operands[1].static_shape()[3] == 1
    ):
        operands[1] = b.const(operands[1].constant()[:, :, back])
    elif _is_elementwise(node) and node.output.shape == computed[0].shape:
        operands = [_sorted(b, value, back) for value in operands]
    elif node.op != "tf.Pad" or operands[1].const is None or operands[1].const[3].any():
        return None
    (result,) = b.copy(node, operands)
    result.name = ""
    return result if _plain_convolution(node) else b.op("tf.GatherV2", result, np.array(order, np.int32), 3)


def _as_slices(split: Node, b: RuleBuilder) -> list[Value] | None:
    """The parts of a split that follows a shuffle."""
    (x,), sizes = split.data_inputs(), [(part.shape or (None,))[-1] or 0 for part in split.outputs]
    if not _permutation(x) or split.get("axis") not in (3, -1) or 0 in sizes:
        return None
    starts = accumulate(sizes, initial=0)
    return [b.op("tf.Slice", x, [0, 0, 0, start], [-1, -1, -1, size]) for start, size in zip(starts, sizes)]


@graph_pass("fuse-into-layers", Phase.FUSE, runs=Runs.CLEANUP, priority=Fuse.COMPOSITION)
def absorb_shuffles(model: Model, context: Context) -> None:
    for graph in model.all_graphs() if model.dialect == "onnx" else ():
        if not any(_picked(node.output) for node in graph.find("tf.GatherV2")):
            continue
        for node in graph.nodes:
            if node.op in ("tf.Split", "tf.SplitV") and (parts := _as_slices(node, b := RuleBuilder(context))):
                replace(node, b, parts)
        _Shuffles(graph, context).absorb()
        for node in graph.ordered():
            if node.graph is graph and (result := _moved_past(node, b := RuleBuilder(context))):
                replace(node, b, result)
