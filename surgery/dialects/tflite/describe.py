"""The two ways to describe a builtin: by what it computes on real values, or by how it moves stored ones."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...errors import Decline
from ...ir import INPUT, Array, Builder, Node, Shape, Type, Value, as_values
from ...ir.traits import give_traits
from ...ops.declare import composite
from ...ops.traits import FusesActivation
from .operands import quantized_as, real, real_operands
from .table import ACTIVATION

Definition = Callable[[Node, Builder], Value | Sequence[Value]]
Shapes = Callable[[Node], Sequence[Shape | None]]


def clip(b: Builder, x: Value, low: float, high: float) -> Value:
    return b.op("tf.Minimum", b.op("tf.Maximum", x, low) if low else b.op("tf.Relu", x), high)


def constant_operands(b: Builder, node: Node, arrays: Sequence[Array | None]) -> list[Value]:
    """Stand-ins for a node's operands that hold `arrays`, so that whatever is built from them folds."""
    return [b.absent() if array is None else b.const(array, old.type) for old, array in zip(node.inputs, arrays)]


def _stand_in(value: Value, type: Type) -> Value:
    return Node(INPUT, (), [type], name=value.label).output


def _typed(node: Node, inferred: Sequence[Type]) -> list[Type]:
    """Nothing but the file says how a result is quantized."""
    if not node.is_quantized or not node.outputs:
        return list(inferred)
    return [value.type.with_shape(type.shape) for value, type in zip(node.outputs, inferred)]


def _note_activation(name: str, defaults: Mapping[str, Any] | None) -> None:
    if ACTIVATION in (defaults or {}):
        give_traits(name, FusesActivation())


def computes(
    name: str, operands: str, defaults: Mapping[str, Any] | None = None, *, shapes: Shapes | None = None, **rest: Any
) -> Callable[[Definition], Definition]:
    """Describe a builtin by the decorated definition, which is for float operands and leaves out the activation.

    `shapes` spares inference the definition, where that would touch the weights.
    """

    def describe(in_float: Definition) -> Definition:
        def definition(node: Node, b: Builder) -> list[Value]:
            # A mere change of name must not unpack float16 constants. A layer's weights change their layout anyway.
            twin = node.clone(real_operands(b, node)) if node.is_quantized or shapes else node
            results = as_values(in_float(twin, b))
            results = [FusesActivation.apply(b, value, node.attrs.get(ACTIVATION, "NONE")) for value in results]
            return [quantized_as(b, new, old.type) for new, old in zip(results, node.outputs)] or results

        def infer(node: Node) -> list[Type]:
            data = node.data_inputs()[:1]
            if not node.outputs and data and data[0].is_quantized:
                raise Decline("a quantized result needs parameters of its own")
            if shapes is not None:
                return _typed(node, [Type(data[0].dtype, shape) for shape in shapes(node)])
            inputs = [_stand_in(v, Type("float32", v.shape)) if v.is_quantized else v for v in node.inputs]
            twin = node.clone(inputs) if node.is_quantized else node
            return _typed(node, [value.type for value in as_values(in_float(twin, Builder()))])

        composite(name, operands, defaults, infer=infer, **rest)(definition)
        _note_activation(name, defaults)
        return in_float

    return describe


def moves(
    name: str, operands: str, defaults: Mapping[str, Any] | None = None, *, rescales: bool = False
) -> Callable[[Definition], Definition]:
    """Describe a builtin that copies stored values. It is a respelling wherever they keep their meaning.

    One that `rescales` converts operands with other parameters; the rest copy the bytes regardless.
    """

    def describe(move: Definition) -> Definition:
        def apply(node: Node, b: Builder, regardless: bool = False) -> list[Value]:
            data = node.data_inputs()
            inputs = [_conformed(b, node, v, rescales, regardless) if v in data else v for v in node.inputs]
            results = as_values(move(node.clone(inputs) if node.is_quantized else node, b))
            function = node.attrs.get(ACTIVATION, "NONE")
            if function == "NONE":
                return results
            return [
                quantized_as(b, FusesActivation.apply(b, real(b, value), function), value.type) for value in results
            ]

        def infer(node: Node) -> list[Type]:
            twin = node
            if node.is_quantized and node.outputs:
                twin = node.clone([_stand_in(v, Type(v.dtype, v.shape)) if v.type.quant else v for v in node.inputs])
            return _typed(node, [value.type for value in as_values(move(twin, Builder()))])

        def kernel(node: Node, *arrays: Array | None) -> list[Array]:
            b = Builder(growth=sys.maxsize)
            return [value.constant() for value in apply(node.clone(constant_operands(b, node, arrays)), b, True)]

        def keeps_meaning(node: Node) -> bool:
            quants = {value.type.quant for value in (*node.data_inputs(), *node.outputs)}
            plain = node.attrs.get(ACTIVATION, "NONE") == "NONE"
            return plain and len(quants) == 1 and not any(quant and quant.per_channel for quant in quants)

        composite(name, operands, defaults, infer=infer, kernel=kernel, respelling=keeps_meaning, moves_data=True)(
            apply
        )
        _note_activation(name, defaults)
        return move

    return describe


def _conformed(b: Builder, node: Node, value: Value, rescales: bool, regardless: bool) -> Value:
    """An operand with the parameters of the node's result."""
    wanted = node.output.type if node.outputs else value.type
    if wanted.quant and wanted.quant.per_channel and regardless:
        return b.const(value.constant(), value.dtype)
    if value.type.quant == wanted.quant:
        return value
    if rescales and value.type.quant and wanted.quant:
        b.note("inexact", f"the operands of {node.op[4:]} are rescaled by QUANTIZE, which may round differently")
        return quantized_as(b, value, wanted)
    if value.const is None:
        raise Decline(f"it gives the stored values of '{value.label}' other quantization parameters")
    return b.const(value.const, value.type._replace(quant=wanted.quant))
