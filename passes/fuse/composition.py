"""Spelt-out forms as the one op that they amount to, for targets that have the whole but not the parts."""

from __future__ import annotations

from collections.abc import Callable

from surgery.ext import (
    Convolution,
    Node,
    Phase,
    Rule,
    RuleBuilder,
    Term,
    Value,
    Window,
    is_channels_first,
    product,
    rule,
)

from ..decompose.views import move_axis, pad, size_of, take
from ..decompose.windows import windows_of
from ..order import Fuse
from ..speed.building import wants_speed
from .matching import (
    adopt_sources,
    as_product,
    clipped,
    is_close,
    number,
    operands,
    reduced,
    rooted,
    source,
    squared,
    with_number,
)

_RECTIFIERS = ("tf.Relu", "tf.LeakyRelu", "tfl.PRELU")
_PRODUCTS = ("tf.Mul", "tf.RealDiv", "tf.Reciprocal")
# L2_NORMALIZATION divides by no less than the root of this.
_LEAST_SQUARED_NORM = 1e-12

Composer = Callable[[Value, RuleBuilder], Value | None]


def _composes(
    name: str, whole: str | tuple[str, ...], *roots: str, lacking: tuple[str, ...], faster: bool = False
) -> Callable[[Composer], Rule]:
    """Make a rule for a target that has `whole` and lacks one of `lacking`, of a function of a root's float result.

    If the whole is `faster` in XNNPACK, it is used there although the parts would run.
    """

    wholes = (whole,) if isinstance(whole, str) else whole

    def make(function: Composer) -> Rule:
        def apply(node: Node, b: RuleBuilder) -> Value | None:
            if node.output.dtype != "float32" or not b.has(*wholes):
                return None
            if all(b.has(part) for part in lacking) and not (faster and wants_speed(b.context)):
                return None
            result = None if node.output.shape is None else function(node.output, b)
            return adopt_sources(b, result) if result is not None and result.shape == node.output.shape else None

        apply.__doc__, apply.__module__ = function.__doc__, function.__module__
        return rule(name, *roots, phase=Phase.FUSE, priority=Fuse.COMPOSITION)(apply)

    return make


def _scaled(b: RuleBuilder, x: Value, scale: float) -> Value:
    return x if is_close(scale, 1) else (Term(b, x) * scale).value


def _on_axis(b: RuleBuilder, op: str, x: Value, axis: int) -> Value:
    return move_axis(b, b.op(op, move_axis(b, x, axis, -1)), -1, axis)


@_composes("compose-softmax", "tf.Softmax", *_PRODUCTS, lacking=("tf.Exp", "tf.Sum", "tf.RealDiv", "tf.Max"))
def compose_softmax(value: Value, b: RuleBuilder) -> Value | None:
    """Recognize exp(x) / sum(exp(x)), with or without the maximum taken off first.

    Exp(x - Max(x)) / Sum(Exp(x - Max(x)))   =>   Softmax(x)
    """
    scale, factors, divisors = as_product(value)
    total = reduced(divisors[0], "Sum") if len(factors) == len(divisors) == 1 else None
    if total is None or total[0] is not factors[0] or len(total[1]) != 1 or not (found := operands(factors[0], "Exp")):
        return None
    x, axes = found[0], total[1]
    if (shifted := operands(x, "Sub")) and reduced(shifted[1], "Max") == (shifted[0], axes):
        x = shifted[0]
    return _scaled(b, _on_axis(b, "tf.Softmax", x, axes[0]), scale)


@_composes("compose-sigmoid", "tf.Sigmoid", *_PRODUCTS, lacking=("tf.Exp", "tf.RealDiv"))
def compose_sigmoid(value: Value, b: RuleBuilder) -> Value | None:
    """Recognize a division by 1 + exp(x).

    y / (1 + Exp(x))   =>   y * Sigmoid(-x)
    """
    scale, factors, divisors = as_product(value)
    shifted = with_number(divisors[0], "Add") if len(divisors) == 1 else None
    if shifted is None or shifted[1] != 1 or not (found := operands(shifted[0], "Exp")):
        return None
    if shifted[0] in factors:
        factors.remove(shifted[0])
        result = Term(b, found[0]).op("Sigmoid")
    else:
        negated = operands(found[0], "Neg")
        result = (Term(b, negated[0]) if negated else -Term(b, found[0])).op("Sigmoid")
    for factor in factors:
        result = result * factor
    return _scaled(b, result.value, scale)


def _floor_of(value: Value) -> float:
    guarded = with_number(value, "Maximum")
    return guarded[1] if guarded else 0.0


def _without_floor(value: Value, most: float) -> Value:
    """What is under a guard against dividing by zero, if the guard is no greater than L2_NORMALIZATION's own."""
    guarded = with_number(value, "Maximum") or with_number(value, "Add")
    return guarded[0] if guarded and 0 <= guarded[1] <= most * 1.001 else value


@_composes("compose-l2-normalization", "tfl.L2_NORMALIZATION", *_PRODUCTS, lacking=("tf.Rsqrt", "tf.Sqrt", "tf.Sum"))
def compose_l2_normalization(value: Value, b: RuleBuilder) -> Value | None:
    """Recognize x / sqrt(sum(x * x)).

    x * Rsqrt(Maximum(Sum(x * x), tiny))   =>   L2_NORMALIZATION(x)
    """
    scale, factors, divisors = as_product(value)
    roots = [(x, found[0]) for x in factors if (found := operands(x, "Rsqrt"))]
    roots += [(x, inner) for x in divisors if (inner := rooted(_without_floor(x, _LEAST_SQUARED_NORM**0.5)))]
    if len(roots) != 1 or len(factors) + len(divisors) != 2:
        return None
    total = reduced(_without_floor(roots[0][1], _LEAST_SQUARED_NORM), "Sum")
    x = squared(total[0]) if total and len(total[1]) == 1 else None
    if total is None or x is None or x not in factors:
        return None
    if roots[0][0].node.op != "tf.Rsqrt" or not is_close(_floor_of(roots[0][1]), _LEAST_SQUARED_NORM):
        b.note("warning", "an L2 normalization now runs as one op, which differs for vectors shorter than about 1e-4")
    return _scaled(b, _on_axis(b, "tfl.L2_NORMALIZATION", x, total[1][0]), scale)


@_composes("compose-l2-pool", "tfl.L2_POOL_2D", "tf.Sqrt", "tf.Pow", lacking=("tf.Sqrt",))
def compose_l2_pool(value: Value, b: RuleBuilder) -> Value | None:
    """Recognize the root of an average pool of squares, with any factors around the pool.

    Sqrt(AvgPool(x * x) * k)   =>   L2_POOL_2D(x) * sqrt(k)
    """
    radicand = rooted(value)
    outer = as_product(radicand) if radicand else None
    if outer is None or len(outer.factors) != 1 or outer.divisors:
        return None
    pool = source(outer.factors[0])
    if pool.op != "tf.AvgPool" or is_channels_first(pool):
        return None
    inner = with_number(pool.inputs[0], "Mul") or (pool.inputs[0], 1.0)
    x, scale = squared(inner[0]), outer.scale * inner[1]
    if x is None or scale <= 0:
        return None
    options = (b.lower(pool) or [])[0].node.attrs
    return _scaled(b, b.like(pool, "tfl.L2_POOL_2D", x, **options)[0], scale**0.5)


@_composes(
    "compose-clip",
    "tf.Relu6",
    "tf.Minimum",
    "tf.Maximum",
    "tf.Relu",
    "tf.ClipByValue",
    lacking=("tf.Minimum", "tf.Maximum"),
)
def compose_clip(value: Value, b: RuleBuilder) -> Value | None:
    """Recognize a clip from zero, or symmetric about it, as a scaled RELU6 or RELU_N1_TO_1.

    Minimum(Relu(x), top)   =>   Relu6(x * 6 / top) * top / 6
    """
    clip = clipped(value)
    if clip is None or not 1e-30 < clip[2] < 1e30 or b.has("tf.ClipByValue"):
        return None
    x, low, high = clip
    if low == 0:
        return _scaled(b, b.op("tf.Relu6", _scaled(b, x, 6 / high)), high / 6)
    if low == -high and b.has("tfl.RELU_N1_TO_1"):
        return _scaled(b, b.op("tfl.RELU_N1_TO_1", _scaled(b, x, 1 / high)), high)
    return None


@_composes("compose-leaky-relu", _RECTIFIERS, "tf.Maximum", lacking=("tf.Maximum",), faster=True)
def compose_leaky_relu(value: Value, b: RuleBuilder) -> Value | None:
    """Recognize the greater of x and a fraction of it, or a select between them, as a leaky ReLU.

    Maximum(x, x * a)   =>   LeakyRelu(x, a)
    """
    first, second = operands(value, "Maximum")
    for x, other in ((first, second), (second, first)):
        sloped = with_number(other, "Mul")
        if sloped and sloped[0] is x and sloped[1] <= 1:
            return b.op("tf.LeakyRelu", x, alpha=sloped[1])
    return None


@_composes("compose-leaky-relu", _RECTIFIERS, "tf.Select", "tf.SelectV2", lacking=("tf.Greater", "tf.Select"))
def compose_selected_relu(value: Value, b: RuleBuilder) -> Value | None:
    """Select(x > 0, x, x * a)   =>   LeakyRelu(x, a)"""
    condition, x, other = value.node.inputs
    test = with_number(condition, "Greater") or with_number(condition, "GreaterEqual")
    if test is None:
        test, x, other = with_number(condition, "Less") or with_number(condition, "LessEqual"), other, x
    if test is None or test[0] is not x or test[1] != 0 or (b.has("tf.Greater") and b.has("tf.SelectV2")):
        return None
    if other.const is not None and not other.const.any():
        return b.op("tf.Relu", x)
    sloped = operands(other, "Mul")
    if not sloped or sloped[0] is not x or sloped[1].const is None:
        return None
    if (slope := number(sloped[1])) is not None:
        return b.op("tf.LeakyRelu", x, alpha=slope)
    return b.op("tfl.PRELU", *sloped) if b.has("nn.PRelu") else None


@_composes(
    "compose-hard-swish",
    "tfl.HARD_SWISH",
    "tf.Mul",
    "tf.RealDiv",
    lacking=("tf.Relu6", "tf.Add", "tf.Mul"),
    faster=True,
)
def compose_hard_swish(value: Value, b: RuleBuilder) -> Value | None:
    """Recognize x * relu6(x + 3) / 6.

    x * Relu6(x + 3) / 6   =>   HARD_SWISH(x)
    """
    scale, factors, divisors = as_product(value)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 and not divisors else ():
        clip = clipped(gate)
        if clip and clip[1:] == (0, 6) and with_number(clip[0], "Add") == (x, 3) and is_close(scale, 1 / 6):
            return b.op("tfl.HARD_SWISH", x)
    return None


@_composes("compose-mean", "tf.Mean", "tf.Mul", "tf.RealDiv", lacking=("tf.Sum",))
def compose_mean(value: Value, b: RuleBuilder) -> Value | None:
    """Recognize a sum that is divided by the number of its terms."""
    scale, factors, divisors = as_product(value)
    found = operands(factors[0], "Sum") if len(factors) == 1 and not divisors else ()
    if not found or found[1].const is None or found[0].shape is None:
        return None
    count = product(found[0].shape[axis] for axis in {axis % len(found[0].shape) for axis in found[1].const.flat})
    return (
        b.op("tf.Mean", *found, keep_dims=source(factors[0])["keep_dims"])
        if count and is_close(scale, 1 / count)
        else None
    )


@rule("compose-dilation", "tf.BatchToSpaceND", phase=Phase.FUSE, priority=Fuse.COMPOSITION)
def compose_dilation(node: Node, b: RuleBuilder) -> Value | None:
    """Recognize a convolution between SpaceToBatchND and BatchToSpaceND as a dilated one.

    SpaceToBatchND -> Conv -> BatchToSpaceND   =>   Conv(dilated)
    """
    layer, block, crops = node.inputs[0].node, node.inputs[1].const, node.inputs[2].const
    convolution = layer.trait(Convolution)
    if (b.has(node.op) and not wants_speed(b.context)) or convolution is None or block is None or crops is None:
        return None
    batched, windows = operands(layer.inputs[0], "SpaceToBatchND"), windows_of(layer)
    if (
        not batched
        or batched[2].const is None
        or batched[1].ints() != block.tolist()
        or not len(block) == len(windows) == 2
    ):
        return None
    if any(window[1:] != (1, 1, "VALID") for window in windows) or is_channels_first(layer) or layer.is_quantized:
        return None
    x, margins = batched[0], (batched[2].const - crops).tolist()
    is_same = margins == [[*Window(w.size, 1, step, "SAME").pads(1)] for w, step in zip(windows, block.tolist())]
    for axis, (before, after) in enumerate([] if is_same else margins, 1):
        x = pad(b, x, {axis: (max(before, 0), max(after, 0))})
        if min(before, after) < 0:
            x = take(b, x, axis, range(max(-before, 0), size_of(x, axis) + min(after, 0)))
    attrs = {**layer.attrs, **convolution.dilated(block.tolist()), "padding": "SAME" if is_same else "VALID"}
    return b.like(node, layer.op, x, *layer.inputs[1:], **attrs)[0]
