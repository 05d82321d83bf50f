"""Noise that a model draws as it runs, as voices and generators do."""

from __future__ import annotations

from surgery.ext import Decline, Node, Phase, Reason, RuleBuilder, Value, rule

from ..simplify.algebra import is_all

_ONNX_NOISE = [f"onnx.Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")]
_CARRIERS = ("tf.Cast", "tf.ExpandDims", "tf.Identity", "tf.Mul", "tf.Reshape", "tf.Squeeze", "tf.Transpose")
_MOST_STEPS = 8


def _is_silenced(value: Value, steps: int = _MOST_STEPS) -> bool:
    """Whether every use of a value ends in a product with zero, or reads only its shape."""

    def ends_there(user: Node) -> bool:
        if user.hub_op == "tf.Shape" or (user.hub_op == "tf.Mul" and any(is_all(x, 0) for x in user.inputs)):
            return True
        return user.hub_op in _CARRIERS and "float" in user.output.dtype and _is_silenced(user.output, steps - 1)

    return steps > 0 and not value.is_output and all(ends_there(user) for user, _ in value.uses)


@rule("simplify", *_ONNX_NOISE, "tf.RandomStandardNormal", "tf.TruncatedNormal", phase=Phase.SIMPLIFY)
def drop_silenced_noise(node: Node, b: RuleBuilder) -> Value | None:
    """Noise is finite, so zeros give the same product."""
    if node.output.dtype == "unknown" or not _is_silenced(node.output):
        return None
    if node.op.endswith("Like"):
        shape = b.op("tf.Shape", node.inputs[0])
    else:
        shape = node.inputs[0] if node.inputs else b.vector(node["shape"])
    return b.op("tf.Fill", shape, b.const(0, node.output.dtype))


@rule("decompose", *_ONNX_NOISE)
def explain_noise(node: Node, b: RuleBuilder) -> None:
    advice = "if an input scales them, make that zero with --set, or else feed them in with --inputs"
    raise Decline(Reason(f"it draws random numbers; {advice}", flag="--set"))
