"""Evens out the channels of a tensor between two layers, so that one scale suits them all."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from surgery.ext import Array, Context, Graph, Layer, Node, Value, constant_node, evaluate, integers, run_on_data

from ..decompose.forms import ACTIVATION
from .statistics import weights_key

_SAMPLES = 48
_LARGEST_FACTOR = 32
_WELL_SEEN, _DOUBT = 256, 4
# Ops for which f(s * x) = s * f(x) when s > 0 is the same for all elements that meet.
_HOMOGENEOUS = ("tfl.RELU", "tfl.LEAKY_RELU", "tfl.MAX_POOL_2D", "tfl.AVERAGE_POOL_2D", "tfl.RESIZE_BILINEAR")
_REDUCING = ("tfl.MEAN", "tfl.REDUCE_MAX")
_READERS = ("tfl.CONV_2D", "tfl.DEPTHWISE_CONV_2D", "tfl.FULLY_CONNECTED", "tfl.TRANSPOSE_CONV")


class _Reader(NamedTuple):
    """A layer, and for each of its input channels the number of the channel that it comes from, counted from 1."""

    node: Node
    channels: Array


def equalize(context: Context) -> None:
    """Scale up each narrow channel in the layer that makes it, and down again in those that read it.

    CONV_2D(w) -> RELU -> MAX_POOL_2D -> CONV_2D(v)   =>   CONV_2D(w * s) -> RELU -> MAX_POOL_2D -> CONV_2D(v / s)
    """
    layers = [node for node in context.model.find(*_READERS) if integers.scaling(node)]
    layers = [node for node in layers if node.inputs[1].const is not None and not node.is_quantized]
    sharers = Counter(weights_key(node.inputs[1]) for node in layers)
    free = {node for node in layers if sharers[weights_key(node.inputs[1])] == 1}
    makers = (node for node in layers if node in free and node[ACTIVATION] in ("NONE", "RELU"))
    chains = {node.output: readers for node in makers if (readers := _readers(node.output, free))}
    if not chains:
        return
    reaches: dict[Value, Array] = {}
    counts: Counter[Value] = Counter()

    def observe(value: Value, array: Array) -> None:
        if value in chains and array.size:
            counts[value] += array.size // array.shape[-1]
            reaches[value] = np.maximum(reaches.get(value, 0), np.abs(array).reshape(-1, array.shape[-1]).max(0))

    run_on_data(context.model, context, observe, most=_SAMPLES)
    for value, reach in reaches.items():
        if np.isfinite(reach).all() and reach.any():
            # A dense reader's weights become as uneven as the channels were, so those meet halfway.
            is_free = all(reader.node.op == "tfl.DEPTHWISE_CONV_2D" for reader in chains[value])
            ratios = reach.max() / np.where(reach > 0, reach, reach.max())
            # A channel that was seen few times may be wider than it seems, so only a gross difference counts.
            ratios = np.maximum(ratios / (1 if counts[value] >= _WELL_SEEN else _DOUBT), 1)
            _rescale(value.node, chains[value], np.minimum(ratios if is_free else np.sqrt(ratios), _LARGEST_FACTOR))


def _readers(start: Value, free: set[Node]) -> list[_Reader] | None:
    """The layers that a layer's result leads to. It is followed by running the ops between on the channels' numbers."""
    graph, shape = start.node.graph, _sized(start)
    if graph is None or shape is None:
        return None
    numbers = {start: np.broadcast_to(np.arange(1, shape[-1] + 1, dtype=np.float32), shape)}
    readers = []
    for node in _followers(start, graph):
        if layer := node.trait(Layer):
            x, weights = numbers.get(node.inputs[layer.data]), node.inputs[layer.weights]
            if x is None or node not in free:
                return None
            rows = x.reshape(-1, weights.static_shape()[1] if node.op == "tfl.FULLY_CONNECTED" else x.shape[-1])
            if (rows != rows[0]).any() or (node.op == "tfl.CONV_2D" and rows.shape[1] != weights.static_shape()[3]):
                return None
            readers.append(_Reader(node, rows[0].astype(np.intp)))
        elif (results := _carried(node, numbers)) is not None:
            numbers.update(zip(node.outputs, results))
        else:
            return None
    return None if any(value.is_output for value in numbers) else readers


def _followers(start: Value, graph: Graph) -> list[Node]:
    """The nodes after a tensor, up to the next layers, in an order that can run."""
    found: set[Node] = set()
    pending = [start]
    while pending:
        for user in {user for user, _ in pending.pop().uses} - found:
            found.add(user)
            pending += user.outputs if _keeps_channels(user) else ()
    return [node for node in graph.ordered() if node in found]


def _keeps_channels(node: Node) -> bool:
    moves = node.spec is not None and node.spec.moves_data
    return (moves or node.op in (*_HOMOGENEOUS, *_REDUCING)) and node.get(ACTIVATION, "NONE") in ("NONE", "RELU")


def _carried(node: Node, numbers: dict[Value, Array]) -> list[Array] | None:
    """Where an op puts each channel. Data from elsewhere gets the number 0."""
    if not _keeps_channels(node):
        return None
    if node.op == "tfl.PAD" and (margins := node.inputs[1].const) is not None and not margins[-1].any():
        return [np.pad(numbers[node.inputs[0]], margins, "edge")]  # zeros are the same at any scale
    if node.op in (*_HOMOGENEOUS, *_REDUCING):
        x, shape = numbers[node.inputs[0]], _sized(node.output)
        rows = x.reshape(-1, x.shape[-1])
        axes = node.inputs[1].ints() or [-1] if node.op in _REDUCING else []
        is_kept = shape is not None and (rows == rows[0]).all() and not {-1, x.ndim - 1, None} & set(axes)
        return [np.broadcast_to(rows[0], shape)] if shape and is_kept else None
    operands = []
    for value in node.inputs:
        if value not in numbers and (_sized(value) is None or not (integers.is_real(value) or value.const is not None)):
            return None
        other = np.zeros(_sized(value) or (), np.float32) if integers.is_real(value) else value.const
        operands.append(numbers.get(value, other))
    return evaluate(node, operands)


def _sized(value: Value) -> tuple[int, ...] | None:
    """The shape, with 1 for an open batch."""
    shape = value.shape
    return None if shape is None or None in shape[1:] else tuple(size or 1 for size in shape)


def _rescale(maker: Node, readers: list[_Reader], factors: Array) -> None:
    layer = maker.trait(Layer)
    assert layer is not None and layer.bias is not None
    _multiply(maker, layer.weights, layer.channel_axes[0], factors)
    if maker.operand(layer.bias):
        _multiply(maker, layer.bias, -1, factors)
    for node, channels in readers:
        own = np.concatenate([[1], factors])[channels]
        _multiply(node, 1, -1, 1 / np.repeat(own, node.inputs[1].static_shape()[-1] // len(own)))


def _multiply(node: Node, position: int, axis: int, factors: Array) -> None:
    old, graph = node.inputs[position], node.graph
    assert graph is not None
    array = np.moveaxis(np.moveaxis(old.constant(), axis, -1) * factors.astype(np.float32), -1, axis)
    graph.set_input(node, position, graph.add(constant_node(array, name=old.node.name)).output)
    graph.remove_if_unused([old.node])
