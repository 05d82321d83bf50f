"""Hub ops become ONNX's, and ONNX's become those of an opset that the target takes."""

from __future__ import annotations

from surgery.ext import (
    Context,
    Decline,
    Legalizer,
    Model,
    Node,
    Phase,
    Refusal,
    Role,
    RuleBuilder,
    Type,
    Value,
    expand,
    graph_pass,
    onnx,
    replace,
    rule,
)

from ..order import Finish, Tier
from .onnx import inline_standard_body

_WRITTEN_LAST = ("tfl.QUANTIZE", "tfl.DEQUANTIZE", "while")
_MOST_STEPS_DOWN = 6


@rule("lower-to-onnx", "tf.*", "nn.*", quantized=True, priority=Tier.BUILTIN, role=Role.LOWERS)
def lower_to_onnx(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Turn TensorFlow's ops, loops and quantization into ONNX's ops."""
    return b.lower(node) if isinstance(b.target, onnx.OnnxTarget) and b.target.may_lower(node) else None


@graph_pass("lower-to-onnx", Phase.FINISH, priority=Finish.ONNX_OPS, role=Role.LOWERS)
def lower_the_rest(model: Model, context: Context) -> None:
    """Loops and quantization wait until the other passes are done with them."""
    if not isinstance(context.target, onnx.OnnxTarget):
        return
    revision = context.revision
    for graph in reversed(list(model.all_graphs())):  # a loop takes copies of its graphs
        for node in graph.ordered():
            if node.op in _WRITTEN_LAST and node.graph is graph:
                b = RuleBuilder(context)
                replace(node, b, b.lower(node) or ())
    opset = context.target.opset_for(model)
    for graph in model.graphs if context.revision != revision else ():
        Legalizer(context).run(graph)
    for node in model.walk():
        if _is_standard(node) and node[onnx.OPSET] > opset and onnx.is_spelt_alike(node, opset):
            node.attrs[onnx.OPSET] = opset
        for value in (value for value in node.outputs if value.type.quant):
            value.type = Type(value.dtype, value.shape)


def _is_standard(node: Node) -> bool:
    return onnx.OPSET in node.attrs and not onnx.domain_and_type(node.op)[0]


@rule("change-opset", "onnx.*", priority=Tier.VERSION, role=Role.DOWNGRADES)
def respell_for_opset(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Give an ONNX model an opset and an IR version that the target takes, respelling only the ops that must change."""
    opset = b.target.opset_for(b.context.model)
    if opset is None or not _is_standard(node) or node[onnx.OPSET] <= opset or onnx.is_spelt_alike(node, opset):
        return None
    return onnx.respelt(node, b, opset)


@rule("decompose", "onnx.*", priority=Tier.AFTER_DEFINITION)
def expand_standard_function(node: Node, b: RuleBuilder) -> list[Value] | None:
    return inline_standard_body(node, b) if node.origin and _is_standard(node) else None


@graph_pass("change-opset", Phase.LEGALIZE, priority=Tier.VERSION, role=Role.DOWNGRADES)
def raise_old_opset(model: Model, context: Context) -> None:
    """New nodes are built at opset 11 or later. An older model that needs some is brought up to that first."""
    target = context.target
    opset = target.opset_for(model)
    if opset is None or model.opset is None or model.opset >= opset:
        return
    if not any(node.op == "while" or (node.inputs and target.objection(node)) for node in model.walk()):
        return
    for node in [node for graph in reversed(list(model.all_graphs())) for node in graph.ordered()]:
        if node.graph is not None and _is_standard(node) and onnx.is_spelt_alike(node, opset):
            node.attrs[onnx.OPSET] = opset
        elif node.graph is not None and _is_standard(node):
            b = RuleBuilder(context)
            replace(node, b, _raised(node, b, opset))
    model.opset, model.file_version = opset, max(model.file_version or 0, onnx.lowest_ir_version(opset))
    context.record()


@graph_pass("change-opset", Phase.LEGALIZE, priority=Tier.VERSION, role=Role.DOWNGRADES)
def step_down_to_kernels(model: Model, context: Context) -> None:
    """A runtime may take an opset before it has kernels for all that is new in it. An older one may then do."""
    target, newest = context.target, context.target.opset_for(model)
    if not isinstance(target, onnx.OnnxTarget) or not context.cleanup or newest is None or model.opset is None:
        return
    nodes = [node for node in model.walk() if _is_standard(node)]
    if not (lacking := [node for node in nodes if target.lacks_kernel(node, newest) and target.objection(node)]):
        return
    for opset in range(newest - 1, newest - 1 - _MOST_STEPS_DOWN, -1):
        if opset >= onnx.OLDEST_OPSET and not any(target.lacks_kernel(node, opset) for node in lacking):
            if all(onnx.is_spelt_alike(node, opset) for node in nodes):
                for node in nodes:
                    node.attrs[onnx.OPSET] = opset
                model.opset, model.file_version = opset, onnx.lowest_ir_version(opset)
                context.record(lacking)
                context.assume(f"opset {opset}, since {target.name} has no kernel for {lacking[0].op[5:]} at {newest}")
            return


@graph_pass("change-opset", Phase.LEGALIZE, priority=Tier.VERSION, role=Role.DOWNGRADES)
def step_down_for_quantization(model: Model, context: Context) -> None:
    """A quantized model of another format is written at an opset for which its conversions have kernels."""
    target, newest = context.target, context.target.opset_for(model)
    if not isinstance(target, onnx.OnnxTarget) or newest is None or model.opset is not None:
        return
    conversions = [Node(f"onnx.{kind}Linear", (), (), {onnx.OPSET: newest}) for kind in ("Quantize", "Dequantize")]
    opsets = range(newest, onnx.OLDEST_OPSET - 1, -1)
    opset = next((own for own in opsets if not any(target.lacks_kernel(node, own) for node in conversions)), newest)
    if opset < newest and any(value.type.quant for node in model.walk() for value in node.outputs):
        model.opset = opset
        context.assume(f"opset {opset}, since {target.name} has no kernels for quantization at {newest}")


def _raised(node: Node, b: RuleBuilder, opset: int) -> list[Value]:
    try:
        return onnx.respelt(node, b, opset)
    except Decline:
        if node.spec is None or node.spec.definition is None:
            raise Refusal(
                f"the repair needs opset {opset}, to which {node.op} '{node.name}' cannot be brought; "
                "upgrade the model with onnx.version_converter"
            ) from None
        return expand(node, b)


@graph_pass("change-opset", Phase.FINISH, priority=Finish.ONNX_VERSIONS, role=Role.DOWNGRADES)
def declare_versions(model: Model, context: Context) -> None:
    target = context.target
    opset = target.opset_for(model)
    if opset is None:
        return
    if objection := target.file_objection(model):
        opset = min(opset, model.opset or opset)
        model.opset, model.file_version = opset, onnx.lowest_ir_version(opset)
        context.record()
        context.assume(f"opset {opset} and IR version {model.file_version}, since {objection}")
    model.opset = model.opset or opset
