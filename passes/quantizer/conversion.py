"""Turns the chosen nodes into integer ones in place, and converts wherever a tensor meets a reader of another type."""

from __future__ import annotations

import numpy as np

from surgery.ext import (
    Builder,
    Context,
    Graph,
    Layer,
    Node,
    Quant,
    RuleBuilder,
    Type,
    Value,
    Variable,
    derived,
    integers,
    replace,
)

from .layers import Layers
from .lookup import CURVE, look_up
from .ranges import covered_by, type_for
from .scales import Scales

Scaling = integers.Scaling
_FLOAT = Type("float32")


class Conversion:
    def __init__(self, context: Context, scales: Scales) -> None:
        self._context, self._scales, self._layers = context, scales, Layers(context, scales)
        nodes = list(context.model.walk())
        self._real = {value for node in nodes for value in node.outputs if integers.is_real(value)}
        # Every type is settled first, since the choice reads the float graph.
        self._results = {v: scales.result_type(v) for node in scales.scalings for v in node.outputs if v in self._real}
        self._constants = {
            (node, value): scales.constant_type(node, value)
            for node, scaling in scales.scalings.items()
            for value in node.inputs
            if scaling is Scaling.OWN and value in self._real and value.const is not None and not _has_weights(node)
        }
        self._converted: dict[tuple[Value, Type], Value] = {}

    def run(self) -> None:
        model = self._context.model
        for graph in model.graphs:
            self._convert(graph, [_FLOAT] * len(graph.outputs))
        for name in {node["variable"] for node in self._scales.scalings if node.op.startswith("state.")}:
            old, type = model.variables[name], self._scales.shared_type(name)
            initial = type.quant.quantize(old.initial, type.dtype) if type.quant and old.initial is not None else None
            model.variables[name] = Variable(type.with_shape(old.type.shape), initial)

    def _convert(self, graph: Graph, output_types: list[Type]) -> None:
        nodes = graph.ordered()
        for node in nodes:
            b = Builder()
            operands = self._integer_operands(b, node) if node in self._scales.scalings else self._kept(b, node)
            b.add_to(graph)
            graph.set_inputs(node, operands)
            self._convert_nested(node)
            if node in self._scales.scalings:
                node.attrs, node.origin = integers.integer_options(node, self._scales.dtype_of(node)), None
                for value in self._real.intersection(node.outputs):
                    value.type = self._results[value]
        b = Builder()
        graph.outputs = [self._as(b, v, type) if v in self._real else v for v, type in zip(graph.outputs, output_types)]
        b.add_to(graph)
        for node in nodes:
            if node.op == "tfl.QUANTIZE" and node.inputs[0].type == node.output.type:
                graph.replace_uses(node.output, node.inputs[0])
        old = set(nodes)
        self._context.record(graph.prune(), [node for node in graph.nodes if node not in old])
        for node in nodes:
            if node.op == CURVE and node.graph:
                self._spell_curve(node)

    def _spell_curve(self, node: Node) -> None:
        b, (x,), stretch = RuleBuilder(self._context), node.inputs, node["function"]
        result = look_up(b, x, stretch, node.output.type, b.target) if x.is_quantized else stretch.build(b, x)
        replace(node, b, result)

    def _convert_nested(self, node: Node) -> None:
        is_integer = node in self._scales.scalings
        for graph in node.graphs:
            for value in self._real.intersection(graph.inputs) if is_integer else ():
                value.type = self._scales.shared_type(value).with_shape(value.shape)
            self._convert(graph, [self._results.get(value, _FLOAT) for value in node.outputs])

    def _kept(self, b: Builder, node: Node) -> list[Value]:
        """The operands of a node that stays as it is. A QUANTIZE takes integers as well."""
        is_direct = node.op == "tfl.QUANTIZE"
        return [self._as(b, v, _FLOAT) if v in self._real and not is_direct else v for v in node.inputs]

    def _integer_operands(self, b: Builder, node: Node) -> list[Value]:
        operands, layer = dict(enumerate(node.inputs)), node.trait(Layer)
        if _has_weights(node):
            data = layer.data if layer else 0
            x = operands[data] = self._operand(b, node, data)
            operands |= self._layers.operands(b, node, layer, x) if layer else self._layers.lstm_operands(b, node, x)
        else:
            operands |= {at: self._operand(b, node, at) for at, value in operands.items() if value in self._real}
        return [operands[at] for at in sorted(operands)]

    def _operand(self, b: Builder, node: Node, position: int) -> Value:
        scales, value, scaling = self._scales, node.inputs[position], self._scales.scalings[node]
        if node.graphs:
            return self._as(b, value, scales.shared_type(node.graphs[0].inputs[position - (node.op == "if")]))
        if scaling is Scaling.COMPARED:
            computed = min(node.inputs, key=lambda operand: operand.const is not None)
            return _comparable(b, self._as(b, value, scales.shared_type(computed)))
        if scaling is not Scaling.OWN:
            return self._as(b, value, scales.shared_type(node.output if node.outputs else node["variable"]))
        if value.const is not None:
            type = self._constants.get((node, value)) or scales.constant_type(node, value)
        else:
            dtype = scales.dtype_of(node)
            type = value.type if value.dtype == dtype else scales.shared_type(value, dtype)
        layer = node.trait(Layer)
        if layer and layer.bias and position == layer.weights:  # computed weights too must have no zero point
            type = type_for(covered_by(type).centred(), "int8")
        return self._as(b, value, type)

    def _as(self, b: Builder, value: Value, type: Type) -> Value:
        """A tensor that was a float, in the given type."""
        if value.node.op == "tfl.DEQUANTIZE" and type.quant and value.node.inputs[0].is_quantized:
            value = value.node.inputs[0]
        type = type.with_shape(value.shape)
        if value.type.is_stored_like(type):
            return value
        if (value, type) not in self._converted:
            self._converted[value, type] = _converted(b, value, type)
        return self._converted[value, type]


def _converted(b: Builder, value: Value, type: Type) -> Value:
    array, quant = value.const, type.quant
    if array is not None and quant and not value.is_quantized:
        return b.const(derived(array, type, lambda: quant.quantize(array, type.dtype)), type)
    (result,) = b.emit("tfl.QUANTIZE" if quant else "tfl.DEQUANTIZE", value, types=[type])
    result.node.name, result.node.source = f"{value.label}/{type.dtype}", value.node.source
    return result


def _comparable(b: Builder, x: Value) -> Value:
    """The same stored values at a scale that the comparison kernels take."""
    quant, (least, most) = x.type.quant, integers.COMPARABLE
    if quant is None or least <= quant.scale[0] < most:
        return x
    type = x.type._replace(quant=quant._replace(scale=(0.5,)))
    if x.const is not None:
        return b.const(x.const, type)
    factor = Type(x.dtype, None, Quant((float(np.float32(0.5 / quant.scale[0])),), (0,)))
    return b.emit("tfl.MUL", x, b.const(np.ones((1,) * min(x.rank or 0, 1)), factor), types=[type])[0]


def _has_weights(node: Node) -> bool:
    layer = node.trait(Layer)
    return node.op == integers.LSTM or (layer is not None and node.inputs[layer.weights].const is not None)
