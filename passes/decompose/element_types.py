"""Ops on an element type that the target's kernel lacks, run on another."""

from __future__ import annotations

from typing import Literal

from surgery.ext import INTEGERS, Decline, Node, RuleBuilder, Value, rule

from ..order import Tier

# Ops that give the same result on a wider type, whatever the values are.
_ORDERING = frozenset({
    "tf.Equal", "tf.NotEqual", "tf.Less", "tf.LessEqual", "tf.Greater", "tf.GreaterEqual", "tf.Maximum", "tf.Minimum",
    "tf.Max", "tf.Min", "tf.ArgMax", "tf.ArgMin", "tf.TopKV2", "tf.Relu", "tf.Relu6", "tf.Sign", "tf.MaxPool",
})  # fmt: skip
# Ops that take whole numbers to whole numbers, on floats too.
_WHOLE = frozenset({
    "tf.Add", "tf.Sub", "tf.Mul", "tf.Neg", "tf.Abs", "tf.Square", "tf.SquaredDifference", "tf.FloorDiv", "tf.FloorMod",
    "tf.TruncateDiv", "tf.Mod", "tf.Sum", "tf.Prod", "tf.Cumsum", "tf.Cumprod", "tf.MatMul", "tf.BatchMatMulV2",
    "tf.Conv2D", "tf.DepthwiseConv2dNative", "tf.ScatterNd",
})  # fmt: skip
# On floats these may be spelt out with a scale factor, and the cast back would turn 2.9999998 into 2.
_ROUNDED_IF_SPELT_OUT = ("tf.Maximum", "tf.Minimum", "tf.Relu6", "tf.Sum", "tf.Mul")
_SHORT = ("int8", "uint8", "int16", "uint16")
EXACT_IN_FLOAT = 1 << 24
NARROWER = {"int64": "int32", "float64": "float32", "float16": "float32", "bfloat16": "float32"}


def note_conversion(dtype: str, substitute: str) -> tuple[Literal["inexact", "assumed"], str] | None:
    """What to tell the user when data of one type is computed in another; None if that is exact."""
    if dtype in _SHORT or dtype == "bool":
        return None
    if dtype not in INTEGERS:
        return "inexact", f"{dtype} is computed as {substitute} inside the model, so rounding differs"
    limit = "2,147,483,647" if substitute == "int32" else "16,777,216"
    return "assumed", f"{dtype} values are computed as {substitute}, so they must not exceed {limit} in magnitude"


def with_dtype(attrs: dict[str, object], dtype: str, substitute: str) -> dict[str, object]:
    return {name: substitute if isinstance(value, str) and value == dtype else value for name, value in attrs.items()}


def _computed_as(node: Node, b: RuleBuilder, substitute: str) -> list[Value]:
    data = node.data_inputs()
    dtype = data[0].dtype
    if dtype in INTEGERS and (node.op in ("tf.Equal", "tf.NotEqual") or (node.spec and node.spec.moves_data)):
        for value in data:
            if value.const is not None and (value.const.astype(substitute) != value.const).any():
                raise Decline(f"'{value.label}' holds numbers that {substitute} cannot")
    if note := note_conversion(dtype, substitute):
        b.note(*note)
    operands = [b.cast(value, substitute) if value in data else value for value in node.inputs]
    attrs = {name: value for name, value in node.attrs.items() if name not in ("T", "dtype", "Tparams")}
    if node.op in ("tf.Unpack", "tf.Split", "tf.SplitV"):
        attrs["num" if node.op == "tf.Unpack" else "num_split"] = len(node.outputs)
    return [b.cast(new, old.dtype) for new, old in zip(b.emit(node.op, *operands, **attrs), node.outputs)]


def _data_type(node: Node) -> str | None:
    """The one element type of an op's data, if it is an op that can be run on another."""
    spec = node.spec
    dtypes = {value.dtype for value in node.data_inputs()}
    if spec is None or spec.infer is None or node.op in ("tf.Cast", "tf.Bitcast") or node.effect or len(dtypes) != 1:
        return None
    return dtypes.pop()


def _keeps_values(node: Node) -> bool:
    return node.op in _ORDERING or (node.spec is not None and node.spec.moves_data)


@rule("change-element-type", "tf.*", priority=Tier.PREPARATION)
def move_as_floats(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Run an op on an element type that the target's kernel has, between casts."""
    dtype = _data_type(node)
    if dtype not in (*_SHORT, "bool", "int32") or not _keeps_values(node) or node.op == "tf.SelectV2":
        return None
    # Large int32 values do not survive, so the exact rules come first wherever they have the reshapes that they need.
    if dtype == "int32" and (b.target.dialect != "tfl" or _takes_reshape(b, node.data_inputs()[0])):
        return None
    return _computed_as(node, b, "float32") if b.has(node.op) else None


def _takes_reshape(b: RuleBuilder, x: Value) -> bool:
    return b.target.objection(Node("tfl.RESHAPE", [x, b.const([-1])], [x.type.with_shape([x.type.size])])) is None


@rule("change-element-type", "tf.*", priority=Tier.COSTLY)
def compute_in_32_bits(node: Node, b: RuleBuilder) -> list[Value] | None:
    dtype = _data_type(node)
    if dtype is None or not b.has("tf.Cast"):
        return None
    if dtype in _SHORT and (_keeps_values(node) or node.op in _WHOLE or node.op in ("tf.Pow", "tf.Mean")):
        return _computed_as(node, b, "int32")
    return _computed_as(node, b, NARROWER[dtype]) if dtype in NARROWER else None


@rule("change-element-type", "tf.*", priority=Tier.COSTLIER)
def compute_in_float(node: Node, b: RuleBuilder) -> list[Value] | None:
    dtype = _data_type(node)
    is_exact = (dtype in (*_SHORT, "int32", "bool") and _keeps_values(node)) or (dtype == "int32" and node.op in _WHOLE)
    if not is_exact or not b.has("tf.Cast") or (node.op in _ROUNDED_IF_SPELT_OUT and not b.has(node.op)):
        return None
    return _computed_as(node, b, "float32")


@rule("change-element-type", "tf.GatherV2", priority=Tier.COSTLIEST)
def gather_in_halves(node: Node, b: RuleBuilder) -> Value | None:
    """Each half of a large int32 survives being gathered as a float."""
    table, half = node.inputs[0].const, 1 << 16
    if table is None or table.dtype != "int32" or (table.astype("float32") == table).all():
        return None
    if any(b.target.objection(Node(op, [node.output] * 2, [node.output.type])) for op in ("tfl.MUL", "tfl.ADD")):
        return None
    high, low = (b.op(node.op, part, *node.inputs[1:], **node.attrs) for part in divmod(table, half))
    return b.op("tf.Add", b.op("tf.Mul", high, half), low)


@rule("int32-indices", "tf.*", quantized=True, priority=Tier.OTHER_OPERANDS)
def int32_indices(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Give an op its axes, sizes and indices as int32."""
    spec = node.spec
    roles = spec.roles(len(node.inputs)) if spec else []
    wide = [role.index and value.dtype in INTEGERS - {"int32"} for value, role in zip(node.inputs, roles)]
    if not any(wide) or (node.op == "tf.ReverseSequence" and b.target.dialect == "tf"):
        return None

    def narrowed(value: Value) -> Value:
        # A constant beyond int32's range can only mean "to the end".
        return (
            b.cast(value, "int32")
            if value.const is None
            else b.const(value.const.astype("int64").clip(-(2**31), 2**31 - 1), "int32")
        )

    return b.like(
        node, node.op, *[narrowed(x) if is_wide else x for x, is_wide in zip(node.inputs, wide)], **node.attrs
    )


@rule(
    "int32-indices",
    "tf.ArgMax",
    "tf.ArgMin",
    "tf.Shape",
    "tf.Size",
    "tf.TopKV2",
    quantized=True,
    priority=Tier.OTHER_RESULTS,
)
def int32_results(node: Node, b: RuleBuilder) -> list[Value] | None:
    *data, positions = node.outputs
    if positions.dtype == "int32":
        return None
    name = next(name for name in ("output_type", "out_type", "index_type") if node.get(name))
    *data, narrow = b.emit(node.op, *node.inputs, **{**node.attrs, name: "int32"})
    return [*data, b.cast(narrow, positions.dtype)]


@rule("cast-in-steps", "tf.Cast", priority=Tier.SECOND_CHOICE)
def cast_through_int32(node: Node, b: RuleBuilder) -> Value | None:
    """Cast by way of a type that holds every value."""
    (x,), dtype = node.inputs, node.output.dtype
    if x.dtype == dtype:
        return x
    is_exact = x.dtype in (*_SHORT, "bool") or dtype in _SHORT
    return b.cast(b.cast(x, "int32"), dtype) if is_exact and "int32" not in (x.dtype, dtype) else None


@rule("cast-in-steps", "tf.Cast", priority=Tier.SECOND_CHOICE)
def cast_through_float(node: Node, b: RuleBuilder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    is_exact = x.dtype in (*_SHORT, "bool", "float16", "bfloat16")
    return b.cast(b.cast(x, "float32"), dtype) if is_exact and dtype != "float32" and dtype not in _SHORT else None
