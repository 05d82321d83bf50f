"""Complex arithmetic and Fourier transforms in real numbers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from surgery.ext import (
    Context,
    Decline,
    Legalizer,
    Model,
    Node,
    Phase,
    RuleBuilder,
    Term,
    Value,
    expand,
    graph_pass,
    replace,
    rule,
)

from ..decompose.views import move_axis, size_of
from ..order import Fuse, Tier
from .pairs import Pair, fitted, inverse_transform, transform

_COMPLEX = ("complex64", "complex128")
_COMPLEX_INSIDE = ("tf.AudioSpectrogram", "custom.AudioSpectrogram", "onnx.DFT", "onnx.STFT")
_LINEAR = ("tf.Neg", "tf.Sum", "tf.Mean", "tf.Cumsum", "tf.Identity")


@rule("real-arithmetic", "tf.RFFT", priority=Tier.OTHER_KERNEL)
def transform_of_one_row(node: Node, b: RuleBuilder) -> Value | None:
    """Compute Fourier transforms and complex numbers with the ops that the target has."""
    x, lengths = node.inputs
    if not b.has("tf.RFFT2D"):
        return None
    spectra = b.op("tf.RFFT2D", b.op("tf.ExpandDims", x, -2), [1, *lengths.constant().tolist()])
    return b.op("tf.Squeeze", spectra, squeeze_dims=[x.static_rank() - 1])


@graph_pass("real-arithmetic", Phase.FUSE, priority=Fuse.COMPLEX_NUMBERS)
def split_complex(model: Model, context: Context) -> None:
    """Compute Fourier transforms and complex numbers with the ops that the target has.

    An op that the target cannot run works on the two parts instead, and joins them. The next one undoes the join:

        Real(Mul(RFFT(x), w))   ->   re, im = matrix products of x;  re * Real(w) - im * Imag(w)
    """
    for graph in list(model.all_graphs()):
        pending = [node for node in graph.ordered() if node.inputs and _is_concerned(node)][::-1]
        while pending:
            node, b = pending.pop(), RuleBuilder(context)
            is_split = any(value.node.op == "tf.Complex" for value in node.inputs) and not b.has("tf.Complex")
            if node.graph is None or node.op == "tf.Complex" or (not is_split and Legalizer(context).can_run(node)):
                continue
            try:
                results = _in_parts(node, b)
                replace(node, b, results or expand(node, b))
            except Decline:
                continue  # legalization refuses it by name
            pending += [] if results else [new for new in reversed(b.nodes) if _is_concerned(new)]


@graph_pass("real-arithmetic", Phase.LEGALIZE, priority=Tier.PREPARATION)
def split_moved_complex(model: Model, context: Context) -> None:
    """Simplifying may since have moved a transpose from the parts back to the complex tensor."""
    if "real-arithmetic" in context.changes:
        split_complex.function(model, context)


def _is_concerned(node: Node) -> bool:
    values = node.inputs + node.outputs if node.inputs else ()
    return node.op in _COMPLEX_INSIDE or any(value.type.dtype in _COMPLEX for value in values)


def _parts(b: RuleBuilder, x: Value) -> Pair:
    if x.dtype not in _COMPLEX:
        return Pair(Term(b, x))
    if x.node.op != "tf.Complex":
        real, imag = b.op("tf.Real", x), b.op("tf.Imag", x)
    else:
        real, imag = x.node.inputs
    is_zero = imag.node.op == "tf.ZerosLike" or (imag.const is not None and not imag.const.any())
    if real.shape != imag.shape and not (is_zero and imag.type.size == 1 and real.shape == x.shape):
        real, imag = (b.op("tf.Add", one, b.op("tf.ZerosLike", other)) for one, other in ((real, imag), (imag, real)))
    return Pair(Term(b, real), None if is_zero else Term(b, imag))


def _in_parts(node: Node, b: RuleBuilder) -> list[Value]:
    """Nothing for an op that must first be replaced by its definition."""
    spec, operands = node.spec, [_parts(b, value) for value in node.inputs]
    if node.op in _FORMULAS:
        results = [_FORMULAS[node.op](node, *operands)]
    elif spec and spec.definition:
        return []
    elif node.op == "tf.Shape":
        return b.copy(node, [operands[0].real.value])
    elif spec and (spec.moves_data or node.op in _LINEAR):
        attrs = {name: item for name, item in node.attrs.items() if str(item) not in _COMPLEX}
        both = [
            [part.value for part in pair.full] if x.dtype in _COMPLEX else [x, x]
            for x, pair in zip(node.inputs, operands)
        ]
        real, imag = (b.emit(node.op, *side, **attrs) for side in zip(*both))
        results = [Pair(Term(b, first), Term(b, second)) for first, second in zip(real, imag)]
    else:
        raise Decline("it has no form in real numbers")
    return [
        b.op("tf.Complex", *(part.value for part in pair.full)) if old.dtype in _COMPLEX else pair.real.value
        for old, pair in zip(node.outputs, results)
    ]


def _sum(node: Node, x: Pair, y: Pair) -> Pair:
    return Pair(*(first.op("Sub" if node.op == "tf.Sub" else "Add", second) for first, second in zip(x.full, y.full)))


def _product(node: Node, x: Pair, y: Pair) -> Pair:
    flags = {name: True for name in ("transpose_a", "transpose_b", "adj_x", "adj_y") if node.attrs.get(name)}
    x, y = (z.conjugate() if name in flags else z for z, name in ((x, "adj_x"), (y, "adj_y")))
    return x.times(y, node.op.removeprefix("tf."), **flags)


def _quotient(node: Node, x: Pair, y: Pair) -> Pair:
    size = y.squared_size()
    return Pair(*(part / size for part in x.times(y.conjugate()).full))


def _exponential(node: Node, z: Pair) -> Pair:
    size, angle = z.real.op("Exp"), z.full[1]
    return Pair(size * angle.op("Cos"), size * angle.op("Sin"))


def _cast(node: Node, z: Pair) -> Pair:
    dtype = node.output.dtype
    if dtype == "bool":
        raise Decline("a cast of complex numbers to bool has no form in real numbers")
    return z.each(RuleBuilder.cast, {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype))


def _fourier(node: Node, z: Pair, given: Pair | None = None) -> Pair:
    count, is_inverse = 2 if node.op.endswith("2D") else 1, node.op.startswith("tf.I")
    sizes = [size_of(z.real.value, axis) for axis in range(-count, 0)]
    *others, length = given.real.value.constant().tolist() if given else sizes
    for height in others:
        z = z.each(move_axis, -2, -1)
        z = (inverse_transform(z, height) if is_inverse else transform(z, height, height)).each(move_axis, -1, -2)
    if not is_inverse:
        return transform(z, length, length // 2 + 1 if given else length)
    if given:  # each bin but the first, and the middle one, also stands for its mirror image
        bins = np.arange(length // 2 + 1)
        z = z.each(fitted, z.real.value.static_rank() - 1, len(bins))
        z = z.times(Pair(z.real.lift(np.where(2 * bins % length, 2, 1))))
    return inverse_transform(z, length)


_BY_FAMILY: dict[tuple[str, ...], Callable[..., Pair]] = {
    tuple(f"tf.{kind}FFT{suffix}" for kind in ("", "I", "R", "IR") for suffix in ("", "2D")): _fourier,
    ("tf.Add", "tf.AddV2", "tf.Sub"): _sum,
    ("tf.Mul", "tf.MatMul", "tf.BatchMatMul", "tf.BatchMatMulV2"): _product,
    ("tf.RealDiv", "tf.Div"): _quotient,
}
_FORMULAS: dict[str, Callable[..., Pair]] = {
    **{op: formula for ops, formula in _BY_FAMILY.items() for op in ops},
    "tf.Angle": lambda node, z: Pair(z.full[1].op("Atan2", z.real)),
    "tf.Cast": _cast,
    "tf.ComplexAbs": lambda node, z: Pair(z.squared_size().op("Sqrt")),
    "tf.Conj": lambda node, z: z.conjugate(),
    "tf.Exp": _exponential,
    "tf.Imag": lambda node, z: Pair(z.full[1]),
    "tf.Real": lambda node, z: z,
    "tf.Square": lambda node, z: z.times(z),
}
