"""Element types in an ONNX graph: those that disagree, and those for which the target has no kernel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from surgery.ext import (
    FLOATS,
    Context,
    Graph,
    Model,
    Node,
    Phase,
    RuleBuilder,
    Runs,
    Value,
    graph_pass,
    infer_node,
    onnx,
    rule,
)

from ..decompose.element_types import note_conversion
from ..order import Structure, Tier
from .onnx_nodes import writes_onnx

# What each type may be computed as, best first. Only float64 loses anything.
_SUBSTITUTES = {
    "bool": ("uint8", "int32"), "int8": ("int32", "int64"), "uint8": ("int32", "int64"), "int16": ("int32", "int64"),
    "uint16": ("int32", "int64"), "int32": ("int64",), "uint32": ("int64",),
    "float16": ("float32",), "bfloat16": ("float32",), "float64": ("float32",),
}  # fmt: skip
# The result of these depends on the width of their operands, or has a type that an attribute names.
_TYPE_BOUND = ("Bit", "Cast", "Constant", "Dequantize", "DynamicQuantize", "EyeLike", "QLinear", "Quantize", "Random")
# For each integer layer, the positions of each 8-bit tensor and of its zero point. None stands for the result.
_INTEGER_PAIRS, _QUANTIZED_PAIRS = ((0, 2), (1, 3)), ((0, 2), (3, 5), (None, 7))
_EIGHT_BIT_LAYERS = {
    "onnx.ConvInteger": _INTEGER_PAIRS, "onnx.MatMulInteger": _INTEGER_PAIRS,
    "onnx.QLinearConv": _QUANTIZED_PAIRS, "onnx.QLinearMatMul": _QUANTIZED_PAIRS,
}  # fmt: skip


@graph_pass("mend-types", Phase.STRUCTURE, runs=Runs.CLEANUP, priority=Structure.DECLARED_TYPES)
def mend_types(model: Model, context: Context) -> None:
    """Cast where an ONNX graph's element types disagree, as float16 converters leave them, if the intent is plain."""
    for graph in model.all_graphs() if model.dialect == "onnx" else ():
        revision, nodes = context.revision, graph.ordered()
        for node in nodes:
            if _align_operands(graph, node, context) or context.revision != revision:
                infer_node(node)
        for value in (value for node in nodes if node.inputs for value in node.outputs):
            declared = onnx.declared_dtype(value)
            if declared and value.dtype not in (declared, "unknown"):
                _redeclare(graph, value, declared, context)


@graph_pass("mend-types", Phase.STRUCTURE, runs=Runs.CLEANUP, priority=Structure.DECLARED_TYPES)
def declare_output_shapes(model: Model, context: Context) -> None:
    """An importer that needs fixed sizes reads them from the file. The writer declares what has no declaration."""
    for value in model.graph.outputs if writes_onnx(context) and context.target.static_shapes else ():
        if onnx.is_declared_without_shape(value):
            value.origin = None
            context.record()
            context.repairs.setdefault(value.node.source, []).append(context.current)


def _cast(graph: Graph, value: Value, dtype: str, context: Context) -> Value:
    b = RuleBuilder(context, growth=context.limits.folded_bytes)
    result = b.cast(value, dtype)
    result.node.name, result.node.source = f"{value.label}/{dtype}", value.node.source
    b.add_to(graph)
    return result


def _align_operands(graph: Graph, node: Node, context: Context) -> bool:
    schema, revision = onnx.own_schema(node), context.revision
    for variable, values in onnx.typed_values(node, schema, results=False).items() if schema else ():
        if len({value.dtype for value in values}) == 1:
            continue
        results = [value for value in onnx.typed_values(node, schema)[variable] if value.node is node] if schema else []
        if dtype := _intended(values, results):
            operands = [_cast(graph, x, dtype, context) if x in values and x.dtype != dtype else x for x in node.inputs]
            graph.set_inputs(node, operands)
            context.record(graph.remove_if_unused([value.node for value in values]))
            context.repairs.setdefault(node.source, []).append(context.current)
    return context.revision != revision


def _intended(operands: Sequence[Value], results: Sequence[Value]) -> str | None:
    """The one type that the file declares for the operands, or for the result; else that of the computed operands."""
    dtypes = {value.dtype for value in operands}
    witnesses = (
        {onnx.declared_dtype(value) or value.dtype for value in operands},
        {onnx.declared_dtype(value) for value in results} & dtypes,
        {value.dtype for value in operands if value.const is None},
    )
    for dtype in (next(iter(found)) for found in witnesses if len(found) == 1):
        if dtype and all(_may_become(value, dtype) for value in operands):
            return dtype
    return None


def _may_become(value: Value, dtype: str) -> bool:
    """A float may take another precision, unless it is a constant that would overflow. Others must keep their value."""
    const = value.const
    if value.dtype == dtype or (const is None and {value.dtype, dtype} <= FLOATS):
        return True
    if const is None or dtype not in (*FLOATS - {"bfloat16"}, "int32", "int64") or const.dtype.kind not in "fiu":
        return False
    if {value.dtype, dtype} <= FLOATS:
        return np.array_equal(np.isinf(const.astype(dtype)), np.isinf(const))
    return np.array_equal(const.astype(dtype), const)


def _redeclare(graph: Graph, value: Value, declared: str, context: Context) -> None:
    """An output keeps the type that was promised. Any other declaration gives way to what the node computes."""
    if value.is_output and {value.dtype, declared} <= FLOATS:
        promised = _cast(graph, value, declared, context)
        promised.name, promised.origin, value.name = value.name, value.origin, ""
        graph.outputs = [promised if output is value else output for output in graph.outputs]
    value.origin = None
    context.record()
    context.repairs.setdefault(value.node.source, []).append(context.current)


@rule("change-element-type", "onnx.*", priority=Tier.OTHER_KERNEL)
def on_other_type(node: Node, b: RuleBuilder) -> list[Value] | None:
    """An ONNX op between casts, on a type that the target has it for."""
    op_type, schema = onnx.domain_and_type(node.op)[1], onnx.own_schema(node)
    if schema is None or node.graphs or op_type.startswith(_TYPE_BOUND) or node.op in _EIGHT_BIT_LAYERS:
        return None
    groups = onnx.typed_values(node, schema)
    if not isinstance(b.target, onnx.OnnxTarget) or any(len({v.dtype for v in own}) > 1 for own in groups.values()):
        return None
    for dtype in dict.fromkeys(value.dtype for value in node.inputs):
        for substitute in _SUBSTITUTES.get(dtype, ()):
            own = [values for variable, values in groups.items() if substitute in schema.types[variable]]
            changed = {v for values in own if values[0].dtype == dtype and values[0].node is not node for v in values}
            twin = _retyped(node, b, changed, substitute)
            if changed and b.target.objection(twin) is None:
                if dtype in FLOATS and (note := note_conversion(dtype, substitute)):
                    b.note(*note)
                b.nodes.append(twin)
                return [b.cast(new, old.dtype) for new, old in zip(twin.outputs, node.outputs)]
    return None


def _retyped(node: Node, b: RuleBuilder, changed: set[Value], dtype: str) -> Node:
    twin = node.clone([b.cast(value, dtype) if value in changed else value for value in node.inputs])
    for old, new in zip(node.outputs, twin.outputs):
        if old in changed:
            new.type, new.name, new.origin, new.partial = new.type._replace(dtype=dtype), "", None, None
    return twin


@rule("switch-signedness", *_EIGHT_BIT_LAYERS, priority=Tier.OTHER_OPERANDS)
def unsigned_integer_layer(node: Node, b: RuleBuilder) -> Value | None:
    """Adding 128 to signed values and to their zero point changes no result. Old releases have only uint8 kernels."""
    operands = [*node.inputs, *[b.absent()] * (4 - len(node.inputs))]
    tensors = [(node.output if at is None else operands[at], at, point) for at, point in _EIGHT_BIT_LAYERS[node.op]]
    signed = [(at, point) for value, at, point in tensors if value.dtype == "int8"]
    for at, point in signed:
        operands[point] = _shifted(b, b.const(0, "int8") if operands[point].is_absent else operands[point], 128)
        if at is not None:
            operands[at] = _shifted(b, operands[at], 128)
    twin = node.clone(operands)
    b.nodes.append(twin)
    if node.output.dtype == "int8":
        twin.output.type, twin.output.name, twin.output.origin = twin.output.type._replace(dtype="uint8"), "", None
        return _shifted(b, twin.output, -128)
    return twin.output if signed else None


def _shifted(b: RuleBuilder, x: Value, amount: int) -> Value:
    dtype = "uint8" if amount > 0 else "int8"
    if x.const is not None:
        return b.const(x.const.astype(np.int16) + amount, dtype)
    return b.cast(b.op("tf.Add", b.cast(x, "int32"), amount), dtype)
