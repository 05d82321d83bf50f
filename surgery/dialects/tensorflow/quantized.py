"""TensorFlow's quantized ops. Each tensor of integers comes with the least and the greatest value of its range."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from ...errors import Decline
from ...ir import Builder, Node, Value
from ...ops.declare import composite
from ...ops.quantization import dequantize, integer_range, quantize
from ...ops.sizes import first_operand_type

_CONVERSION = {"mode": "MIN_COMBINED", "narrow_range": False, "axis": -1}
_TINY, _HUGE = 1e-20, 3e38


class _Zero(Enum):
    """How a kernel counts the steps below zero. In a symmetric range there are 127.5, so the last bit decides."""

    BY_DIVIDING = auto()
    BY_MULTIPLYING = auto()
    IN_FLOAT64 = auto()


class _Range(NamedTuple):
    """As the mode MIN_FIRST and all the layers read it: moved so that zero is one of its steps."""

    b: Builder
    low: Value
    high: Value
    dtype: str
    zero: _Zero = _Zero.BY_DIVIDING

    @staticmethod
    def of(b: Builder, low: Value, high: Value, dtype: str, zero: _Zero = _Zero.BY_DIVIDING) -> _Range:
        return _Range(b, b.reshape(low, []), b.reshape(high, []), dtype, zero)

    @property
    def step(self) -> Value:
        first, last = integer_range(self.dtype)
        return self.b.op("tf.RealDiv", self.b.op("tf.Sub", self.high, self.low), last - first)

    def _steps_below_zero(self, step: Value) -> Value:
        b, (first, last) = self.b, integer_range(self.dtype)
        count, width = last - first, b.op("tf.Sub", self.high, self.low)
        if self.zero is _Zero.IN_FLOAT64 and width.const is not None and width.const > 0:
            exact = float(self.low.constant()) * ((count + 1) / (float(width.const) * ((count + 1) / count)))
            return b.const(math.copysign(math.floor(abs(exact) + 0.5), exact))
        if self.zero is _Zero.BY_MULTIPLYING:
            steps = b.op("tf.Mul", self.low, b.op("tf.RealDiv", count, b.op("tf.Maximum", width, _TINY)))
        else:
            steps = b.op("tf.RealDiv", self.low, step)
        return b.op("tf.Mul", b.op("tf.Sign", steps), b.op("tf.Floor", b.op("tf.Add", b.op("tf.Abs", steps), 0.5)))

    def grid(self) -> tuple[Value, Value]:
        """The scale and the zero point. An empty range gets steps that are too fine to leave its one value."""
        b = self.b
        finest = b.op("tf.Maximum", b.op("tf.Mul", b.op("tf.Abs", self.low), 2**-40), _TINY)
        step = b.op("tf.Maximum", self.step, finest)
        return step, b.op("tf.Sub", integer_range(self.dtype)[0], self._steps_below_zero(step))

    def real(self, x: Value) -> Value:
        return dequantize(self.b, x, *self.grid())

    def stored(self, x: Value) -> list[Value]:
        return [quantize(self.b, x, *self.grid(), self.dtype, "away"), self.low, self.high]

    def requantized(self, x: Value) -> list[Value]:
        """From 32 bits, the kernels count the steps from `low` itself, though their readers will not."""
        b, (step, zero_point) = self.b, self.grid()
        moved_low = b.op("tf.Mul", b.op("tf.Sub", integer_range(self.dtype)[0], zero_point), step)
        return self.stored(b.op("tf.Add", x, b.op("tf.Sub", moved_low, self.low)))


def _along_axis(node: Node, b: Builder, numbers: Value) -> Value:
    axis = node["axis"]
    return b.reshape(numbers, [] if axis == -1 else [-1] + [1] * (node.inputs[0].static_rank() - 1 - axis))


def _scaled_ends(node: Node, dtype: str) -> tuple[int, int]:
    first, last = integer_range(dtype)
    return first + node["narrow_range"], last


@composite("tf.Dequantize", "input min_range max_range", {**_CONVERSION, "dtype": "float32"})
def _dequantize(node: Node, b: Builder) -> Value:
    x, mode = node.inputs[0], node["mode"]
    own = _Range(b, _along_axis(node, b, node.inputs[1]), _along_axis(node, b, node.inputs[2]), x.dtype)
    if node["dtype"] != "float32":
        raise Decline(f"only a float32 result can be converted, and this is {node['dtype']}")
    if mode == "MIN_FIRST":
        return own.real(x)
    if mode == "MIN_COMBINED":
        return b.op("tf.Add", dequantize(b, x, own.step, integer_range(x.dtype)[0]), own.low)
    first, last = _scaled_ends(node, x.dtype)
    step = b.op("tf.RealDiv", own.high, last)
    return dequantize(b, x, b.op("tf.Maximum", step, b.op("tf.RealDiv", own.low, first)) if first < 0 else step, 0)


@composite(
    "tf.QuantizeV2",
    "input min_range max_range",
    {**_CONVERSION, "round_mode": "HALF_AWAY_FROM_ZERO", "ensure_minimum_range": 0.01},
)
def _quantize(node: Node, b: Builder) -> list[Value]:
    """The range is first widened to hold zero, and to a least width."""
    x, mode, dtype = node.inputs[0], node["mode"], node["T"]
    low, high = (_along_axis(node, b, end) for end in node.inputs[1:])
    reach = b.op("tf.Maximum", b.op("tf.Maximum", b.op("tf.Abs", low), b.op("tf.Abs", high)), 1)
    low = b.op("tf.Minimum", low, 0)
    high = b.op("tf.Maximum", high, b.op("tf.Add", low, b.op("tf.Mul", reach, node["ensure_minimum_range"])))
    own = _Range(b, low, b.op("tf.Maximum", high, 0), dtype, _Zero.BY_MULTIPLYING)
    if mode == "MIN_FIRST":
        y = own.stored(x)[0]
    elif mode == "MIN_COMBINED":
        y = quantize(b, b.op("tf.Sub", x, own.low), own.step, integer_range(dtype)[0], dtype, "away")
    else:
        first, last = _scaled_ends(node, dtype)
        step = b.op("tf.RealDiv", own.high, last)
        step = b.op("tf.Maximum", step, b.op("tf.RealDiv", own.low, first)) if first < 0 else step
        own = own._replace(low=b.op("tf.Mul", step, first), high=b.op("tf.Mul", step, last))
        x = b.op("tf.Maximum", x, own.low) if node["narrow_range"] else x
        y = quantize(b, x, step, 0, dtype, "even" if node["round_mode"] == "HALF_TO_EVEN" else "away")
    return [y, *(b.reshape(end, [] if node["axis"] == -1 else [-1]) for end in (own.low, own.high))]


_ROUND_TRIP = {
    "signed_input": True, "num_bits": 8, "range_given": False, "round_mode": "HALF_TO_EVEN", "narrow_range": False,
    "axis": -1,
}  # fmt: skip
_V3 = {**_ROUND_TRIP, "range_given": True}


@composite("tf.QuantizeAndDequantizeV2", "input input_min input_max", _ROUND_TRIP, infer=first_operand_type)
@composite("tf.QuantizeAndDequantizeV3", "input input_min input_max bits:index", _V3, infer=first_operand_type)
@composite("tf.QuantizeAndDequantizeV4", "input input_min input_max", _ROUND_TRIP, infer=first_operand_type)
def _round_trip(node: Node, b: Builder) -> Value:
    """Zero stays zero, and the end of the range that needs the longer steps decides them. Only a given range clips."""
    x, low, high, *given_bits = node.inputs
    bits, is_signed = node["bits" if given_bits else "num_bits"], node["signed_input"]
    first, last = (node["narrow_range"] - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if is_signed else (0, 2**bits - 1)
    if not node["range_given"]:
        others = [axis for axis in range(x.static_rank()) if axis != node["axis"]]
        low, high = b.op("tf.Min", x, others), b.op("tf.Max", x, others)
    step = b.op("tf.Maximum", b.op("tf.RealDiv", high, last), _TINY)
    step = _along_axis(node, b, b.op("tf.Maximum", step, b.op("tf.RealDiv", low, first)) if first else step)
    is_even = node["round_mode"] == "HALF_TO_EVEN"
    if node["range_given"]:
        if is_even and bits == 8 and x.dtype == "float32":  # in the form that becomes integer kernels
            dtype, ends = "int8" if is_signed else "uint8", (first, last)
            return dequantize(b, b.op("nn.Quantize", x, step, 0, dtype=dtype, ends=ends, halves="even"), step, 0)
        x = b.op("tf.Minimum", b.op("tf.Maximum", x, b.op("tf.Mul", step, first)), b.op("tf.Mul", step, last))
    steps = b.op("tf.RealDiv", x, step)
    return b.op("tf.Mul", b.op("tf.Round", steps) if is_even else b.op("tf.Floor", b.op("tf.Add", steps, 0.5)), step)


def _operand(node: Node, b: Builder, position: int, range_at: int) -> tuple[Value, _Range]:
    x = node.inputs[position]
    zero = _Zero.IN_FLOAT64 if node.op.endswith(("Conv2D", "Mul", "Relu", "Relu6")) else _Zero.BY_DIVIDING
    own = _Range.of(b, node.inputs[range_at], node.inputs[range_at + 1], x.dtype, zero)
    return own.real(x), own


def _used_range(b: Builder, x: Value, dtype: str) -> _Range:
    axes = list(range(x.static_rank()))
    return _Range(b, b.op("tf.Minimum", b.op("tf.Min", x, axes), 0), b.op("tf.Max", x, axes), dtype)


@composite("tf.RequantizationRange", "input input_min input_max")
def _requantization_range(node: Node, b: Builder) -> list[Value]:
    used = _used_range(b, _operand(node, b, 0, 1)[0], "")
    return [used.low, used.high]


@composite("tf.Requantize", "input input_min input_max output_min output_max")
def _requantize(node: Node, b: Builder) -> list[Value]:
    return _Range.of(b, node.inputs[3], node.inputs[4], node["out_type"]).requantized(_operand(node, b, 0, 1)[0])


@composite("tf.QuantizeDownAndShrinkRange", "input input_min input_max")
def _shrink_range(node: Node, b: Builder) -> list[Value]:
    x, _ = _operand(node, b, 0, 1)
    return _used_range(b, x, node["out_type"]).requantized(x)


def _attributes(node: Node, names: str) -> dict[str, Any]:
    return {name: node.attrs[name] for name in names.split() if name in node.attrs}


def _product_range(b: Builder, first: _Range, second: _Range) -> Value:
    return b.op("tf.Mul", b.op("tf.Mul", first.step, second.step), 2.0**31)


def _sum_range(headroom: int) -> Callable[[Builder, _Range, _Range], Value]:
    def reach(b: Builder, *ranges: _Range) -> Value:
        ends = [b.op("tf.Maximum", b.op("tf.Abs", own.low), b.op("tf.Abs", own.high)) for own in ranges]
        return b.op("tf.Mul", b.op("tf.Maximum", *ends), 2.0**headroom)

    return reach


def _describe_binary(op: str, reach: Callable[[Builder, _Range, _Range], Value], attributes: str = "") -> None:
    """Its result has 32 bits, and a range that is as wide on both sides of zero."""

    @composite(f"tf.Quantized{op}", "x y min_x max_x min_y max_y")
    def definition(node: Node, b: Builder) -> list[Value]:
        if (dtype := node.get("out_type", node.get("Toutput", "qint32"))) != "qint32":
            raise Decline(f"only a qint32 result can be converted, and this is {dtype}")
        (x, first), (y, second) = _operand(node, b, 0, 2), _operand(node, b, 1, 4)
        high = reach(b, first, second)
        result = b.op(f"tf.{op}", x, y, **_attributes(node, attributes))
        own = _Range(b, b.op("tf.Neg", high), high, dtype)
        if op == "BiasAdd":  # its kernel adds the zero point of each term, which float32 makes -128 in some ranges
            step, zero_point = own._replace(zero=_Zero.BY_MULTIPLYING).grid()
            result = b.op("tf.Add", result, b.op("tf.Mul", b.op("tf.Mul", zero_point, step), 2))
        return own.stored(result)


_describe_binary("Conv2D", _product_range, "strides padding dilations")
_describe_binary("MatMul", _product_range, "transpose_a transpose_b")
_describe_binary("Mul", _product_range)
_describe_binary("Add", _sum_range(14))
_describe_binary("BiasAdd", _sum_range(17))


def _describe_in_same_range(op: str, settings: Sequence[str] = (), attributes: str = "") -> None:
    @composite(f"tf.Quantized{op}", " ".join(["input", *(f"{name}:index" for name in settings), "min max"]))
    def definition(node: Node, b: Builder) -> list[Value]:
        x, own = _operand(node, b, 0, 1 + len(settings))
        if node.get("out_type", own.dtype) != own.dtype:
            raise Decline("its result has another type than its operand")
        y = b.op(f"tf.{op}", x, *node.inputs[1 : 1 + len(settings)], **_attributes(node, attributes))
        if op == "AvgPool":  # it rounds down
            count = node["ksize"][1] * node["ksize"][2]
            y = b.op("tf.Sub", y, b.op("tf.Mul", own.step, 0.5 - 0.5 / count))
        return own.stored(y)


_describe_in_same_range("Relu")
_describe_in_same_range("Relu6")
_describe_in_same_range("MaxPool", attributes="ksize strides padding")
_describe_in_same_range("AvgPool", attributes="ksize strides padding")
_describe_in_same_range("Reshape", ["shape"])
_describe_in_same_range("ResizeBilinear", ["size"], "align_corners half_pixel_centers")


@composite(
    "tf.QuantizedInstanceNorm", "x x_min x_max",
    {"output_range_given": False, "variance_epsilon": 1e-5, "min_separation": 1e-3},
)  # fmt: skip
def _instance_norm(node: Node, b: Builder) -> list[Value]:
    x, own = _operand(node, b, 0, 1)
    centred = b.op("tf.Sub", x, b.op("tf.Mean", x, [1, 2], keep_dims=True))
    variance = b.op("tf.Mean", b.op("tf.Square", centred), [1, 2], keep_dims=True)
    y = b.op("tf.Mul", centred, b.op("tf.Rsqrt", b.op("tf.Add", variance, node["variance_epsilon"])))
    if node["output_range_given"]:
        low, high = (b.const(node[f"given_y_{end}"], "float32") for end in ("min", "max"))
    else:
        low, high = (b.op(op, y, [0, 1, 2, 3]) for op in ("tf.Min", "tf.Max"))
    high = b.op("tf.Maximum", high, b.op("tf.Add", low, node["min_separation"]))
    return _Range(b, low, high, own.dtype, _Zero.BY_MULTIPLYING).stored(y)


@composite("tf.QuantizedConcat", "concat_dim:index *operands")
def _concat(node: Node, b: Builder) -> list[Value]:
    """Its operands are all the parts, then all their least values, then all their greatest."""
    count = len(node.inputs) // 3
    parts, lows, highs = (node.inputs[1 + at * count :][:count] for at in range(3))
    dtype = parts[0].dtype
    if dtype != "quint8":
        raise Decline(f"only quint8 parts can be converted, and these are {dtype}")
    ranges = [_Range.of(b, low, high, dtype) for low, high in zip(lows, highs)]
    low, high = b.const(0.0), b.const(-_HUGE)
    for own in ranges:
        low, high = b.op("tf.Minimum", low, own.low), b.op("tf.Maximum", high, own.high)
    whole = _Range(b, low, high, dtype, _Zero.BY_MULTIPLYING)
    # A part that has the whole range is copied.
    ends = [(own.low.const, own.high.const) for own in ranges]
    ranges = [
        whole if low.const is not None and own == (low.const, high.const) else old for own, old in zip(ends, ranges)
    ]
    return whole.stored(b.op("tf.ConcatV2", *(own.real(part) for own, part in zip(ranges, parts)), node.inputs[0]))
