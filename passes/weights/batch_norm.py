"""Batch norm becomes a constant scale and shift, and those become part of the layer in front."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from surgery.dialects.onnx import OPSET
from surgery.errors import Decline
from surgery.ir import CONST, Array, Graph, Model, Node, Value, stored_bytes
from surgery.ops.declare import expand
from surgery.rewrite import Context, Phase, RuleBuilder, Runs, graph_pass, rule

from ..training.editing import add_constant, add_node, graph_of
from ..training.vocabulary import FUSED_BATCH_NORMS
from .channels import Chain, Channels, data_operand, follow
from .layers import WEIGHTS, Layer, as_layer

_LARGEST_SPELT_OUT = 1 << 24  # weights that the file stores as one repeated value


@rule("fold-bn", *FUSED_BATCH_NORMS, "tf.BatchNormWithGlobalNormalization", phase=Phase.FUSE, runs=Runs.CLEANUP)
def batch_norm_to_arithmetic(node: Node, b: RuleBuilder) -> list[Value]:
    """Fold every form of batch norm into the weights in front of it, or into Mul and Add where that cannot be done."""
    if node.get("is_training"):
        raise Decline("it normalizes by the statistics of each batch, which are not constant")
    return expand(node, b)


@graph_pass("fold-bn", Phase.FUSE, runs=Runs.CLEANUP)
def fold_scales_and_shifts(model: Model, context: Context) -> None:
    constants = (node.output for node in model.walk() if node.op == CONST and node.output.rank)
    readers: Counter[int] = Counter()
    for value in constants:
        readers[_address(value.constant())] += len(value.uses) + value.is_output
    for graph in model.all_graphs():
        for node in graph.ordered():
            if node.graph is not graph:
                continue
            layer = as_layer(node)
            if layer and readers[_address(layer.weights)] <= 1 and not _would_balloon(layer.weights):
                _fold_into(layer, context)
            elif node.op.startswith("onnx."):
                continue
            elif (x := data_operand(node)) and x.dtype in ("float32", "float64") and not node.is_quantized:
                _shorten(node, x, context)


def _address(array: Array) -> int:
    """Unrolled loops and a model's several signatures share weights as separate nodes over the same memory."""
    return int(array.__array_interface__["data"][0])


def _would_balloon(weights: Array) -> bool:
    return weights.nbytes > _LARGEST_SPELT_OUT and stored_bytes(weights) < weights.nbytes


def _fold_into(layer: Layer, context: Context) -> None:
    node, graph, channels = layer.node, graph_of(layer.node), layer.channels
    chain = follow(node.output, channels)
    if not (chain.scales or len(chain.steps) > (layer.bias_slot is None)):
        return
    stale = [value.node for value in node.inputs]
    (scale, shift), dtype = chain.affine, layer.weights.dtype
    if chain.scales:
        _set_constant(node, WEIGHTS, layer.scaled_weights(scale))
    if layer.bias_slot is not None:
        bias = node.inputs[layer.bias_slot].constant()
        _set_constant(node, layer.bias_slot, (bias * scale + shift).astype(dtype))
    added = []
    if layer.bias_slot is None and shift.any() and node.op in ("onnx.Conv", "onnx.ConvTranspose", "onnx.Gemm"):
        graph.set_inputs(node, [*node.inputs[:2], add_constant(node, shift.astype(dtype))])
    elif layer.bias_slot is None and shift.any():
        # Runtimes recognise a dilated convolution only if BatchToSpaceND follows it directly.
        dilations = [move for move in chain.moves if move[0].op == "tf.BatchToSpaceND"]
        last, channels = dilations[-1] if dilations else (node, channels)
        added = [_insert_shift(last.output, shift.astype(dtype), channels, chain, context)]
    context.record([*chain.steps, *_bypass(graph, chain.steps, stale)], added)


def _shorten(first: Node, x: Value, context: Context) -> None:
    """A spelt-out batch norm with no weights to go into needs only one Mul and one Add."""
    constant = first.inputs[first.inputs[0] is x].const
    if constant is None:
        return
    axes = [axis for axis, size in enumerate(constant.shape) if size != 1]
    if len(axes) != 1 or x.sole_user is not first or x.rank is None or constant.ndim > x.rank:
        return
    trailing = x.rank - 2 if first.attrs.get("data_format", "").startswith("NC") else constant.ndim - 1 - axes[0]
    channels = Channels((constant.size,), trailing)
    chain = follow(x, channels, through_moves=False)
    if len(chain.steps) <= 2:
        return
    scale, shift = (part.astype(constant.dtype) for part in chain.affine)
    last = chain.steps[-1]
    product = add_node(last, "tf.Mul", [x, add_constant(last, channels.spread(scale))], [last.output.type])
    total = add_node(last, "tf.Add", [product.output, add_constant(last, channels.spread(shift))], [last.output.type])
    total.name, total.output.name = last.name, last.output.name
    graph = graph_of(first)
    graph.replace_uses(last.output, total.output)
    context.record(graph.remove_if_unused([last]), [product, total])


def _set_constant(node: Node, slot: int, array: Array) -> None:
    old, new = node.inputs[slot], add_constant(node, array)
    new.node.name, new.name = old.node.name, old.name
    graph_of(node).set_input(node, slot, new)


def _insert_shift(x: Value, shift: Array, channels: Channels, chain: Chain, context: Context) -> Node:
    last = chain.steps[-1]
    is_bias = channels == Channels((shift.size,)) and x.rank != 1 and context.target.has("tf.BiasAdd")
    operands = [x, add_constant(last, channels.spread(shift))]
    if OPSET in last.attrs:
        node = add_node(last, "onnx.Add", operands, [x.type])
        node.attrs[OPSET] = last[OPSET]
    else:
        node = add_node(last, "tf.BiasAdd" if is_bias else "tf.Add", operands, [x.type])
    graph_of(last).replace_uses(x, node.output)
    return node


def _bypass(graph: Graph, steps: Sequence[Node], stale: list[Node]) -> list[Node]:
    """Take the steps out of their chain. What ends the chain now is called as its last step was."""
    for step in steps:
        (x,) = (value for value in step.inputs if value.const is None)
        graph.replace_uses(step.output, x)
        stale += [value.node for value in step.inputs]
        graph.remove(step)
        if step is steps[-1]:
            x.node.name, x.name = step.name, step.output.name
    return graph.remove_if_unused(stale)
