"""What OpenCV's ONNX importer refuses, or runs with wrong numbers. All of it was measured in OpenCV 4.14.

It holds every tensor as float32, with two axes at least.
"""

from __future__ import annotations

from collections.abc import Callable

from ...dialects.onnx.schemas import argument
from ...errors import Decline
from ...formats.onnx import is_declared_without_shape
from ...ir import CONST, INPUT, INTEGERS, Node, Value
from .registry import CHECKS, check

_MOVES = "Flatten Identity Reshape Slice Split Squeeze Transpose Unsqueeze"
_BROADCASTING = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Pow Sub Sum Where"
_REDUCTIONS = " ".join(f"Reduce{kind}" for kind in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split())  # noqa: SIM905

Fault = Callable[[Node], object]
_FAULTS: dict[str, list[tuple[str, Fault]]] = {}


def _fault(op_types: str, complaint: str) -> Callable[[Fault], Fault]:
    def enter(fault: Fault) -> Fault:
        for op_type in op_types.split():
            _FAULTS.setdefault(op_type, []).append((complaint, fault))
        return fault

    return enter


def opencv_onnx_form(node: Node) -> str | None:
    for complaint, fault in (*_FAULTS["*"], *_FAULTS.get(node.op.removeprefix("onnx."), ())):
        try:
            if fault(node):
                return complaint
        except (Decline, IndexError, TypeError):
            return complaint
    return None


CHECKS[opencv_onnx_form.__name__] = opencv_onnx_form


def _computed(node: Node) -> list[Value]:
    return [value for value in node.inputs if value.const is None and not value.is_absent]


def _data(node: Node) -> list[Value]:
    return list(node.inputs) if node.op == "onnx.Concat" else [node.inputs[0], *_computed(node)]


@_fault("*", "takes no boolean input or constant")
def _stored_booleans(node: Node) -> bool:
    return any(value.dtype == "bool" and (value.const is not None or value.node.op == INPUT) for value in node.inputs)


@_fault("*", "computes in float32 only")
def _other_types(node: Node) -> bool:
    """Whole numbers and conditions may be moved and cast, since they are held as floats. So a Cast does nothing."""
    op_type, x, result = node.op.removeprefix("onnx."), node.inputs[0], node.output.dtype
    if op_type == "Cast":
        return result != "float32" and not (x.dtype in (*INTEGERS, "bool") and result in ("int32", "int64"))
    if op_type in (*_MOVES.split(), "Gather") and x.const is None:
        return x.dtype not in ("float32", "bool", *INTEGERS)
    data = node.inputs if op_type == "Pow" else node.inputs[:1] if op_type == "Gather" else node.data_inputs()
    return any(value.dtype != "float32" for value in data)


@_fault("*", "takes no empty tensor")
def _empty(node: Node) -> bool:
    return any(value.type.size == 0 for value in (*_data(node), *node.outputs))


@_fault("*", "needs two axes at least")
def _scalar_or_vector(node: Node) -> bool:
    data = node.inputs[:1] if node.op == "onnx.Gather" else node.inputs
    return node.op != "onnx.Reshape" and any(value.static_rank() < 2 for value in _computed(node) if value in data)


@check("cannot give a scalar", final=True)
def opencv_onnx_scalar(node: Node) -> bool:
    """Until the graph is finished, the Reshape that gives one may yet merge with the next."""
    return node.output.rank == 0


@_fault("*", "gives an output for which the file declares no shape")
def _undeclared_output(node: Node) -> bool:
    return any(value.is_output and is_declared_without_shape(value) for value in node.outputs)


@_fault("*", "gives only its first result")
def _further_results(node: Node) -> bool:
    return len(node.outputs) > 1 and node.op != "onnx.Split"


@_fault(_BROADCASTING, "needs operands of one rank, and two axes at least")
def _uneven_ranks(node: Node) -> bool:
    """It takes a vector for a column. A constant of lower rank is right only beside an operand of the whole shape."""
    shape, computed = node.output.static_shape(), _computed(node)
    constants = [value for value in node.inputs if value.const is not None and value.rank]
    is_whole = any(value.shape == shape for value in computed)
    return len(shape) < 2 or any(value.rank != len(shape) for value in (*computed, *(() if is_whole else constants)))


@_fault("ArgMax ArgMin Gather MatMul", "needs two axes at least, in its result and its matrices")
def _vectors(node: Node) -> bool:
    return any(value.static_rank() < 2 for value in (node.output, *node.inputs[: 2 if node.op == "onnx.MatMul" else 0]))


@_fault(_REDUCTIONS, "reduces at most two axes, and never all")
def _many_axes(node: Node) -> bool:
    return len(argument(node, "axes")) > min(2, node.inputs[0].static_rank() - 1) or not argument(node, "axes")


@_fault("ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare", "only copies its operand if each axis has size 1")
def _reduces_nothing(node: Node) -> bool:
    return node.inputs[0].type.size == node.output.type.size


@_fault("Gather", "misreads a matrix of one row that lies in reused memory")
def _single_row(node: Node) -> bool:
    x = node.inputs[0]
    return x.const is None and x.rank == 2 and x.static_shape()[0] == 1


@_fault("Conv ConvTranspose Gemm LayerNormalization", "takes no operand with an empty name")
def _blank_operand(node: Node) -> bool:
    return node.inputs[-1].is_absent


@_fault("Add", "is taken for the bias of the MatMul before it, and then fails to broadcast to a single column")
def _odd_bias(node: Node) -> bool:
    is_bias = any(value.node.op == "onnx.MatMul" for value in node.inputs) and node.output.static_shape()[-1] == 1
    return is_bias and any(value.const is not None and value.const.size > 1 for value in node.inputs)


@_fault("Concat Split", "takes no negative axis")
def _negative_axis(node: Node) -> bool:
    return argument(node, "axis") < 0


@_fault("Concat", "leaves out the model's input if it joins that to a constant")
def _input_beside_constant(node: Node) -> bool:
    return {INPUT, CONST} <= {value.node.op for value in node.inputs}


@_fault("Sub", "cannot take a tensor from itself")
def _from_itself(node: Node) -> bool:
    return node.inputs[0] is node.inputs[1]


@_fault("Unsqueeze", "adds one axis at a time")
def _several_axes(node: Node) -> bool:
    return len(argument(node, "axes")) > 1


@_fault("Slice", "takes no backward step")
def _backwards(node: Node) -> bool:
    return min(argument(node, "steps") or [1]) < 0


@_fault("Clip", "needs a lower bound below the upper one")
def _crossed_bounds(node: Node) -> bool:
    low, high = argument(node, "min"), argument(node, "max")
    return low is not None and high is not None and low > high


@_fault("Pad", "mirrors only the height and width of an image, and does not crop")
def _mirrors_elsewhere(node: Node) -> bool:
    pads = argument(node, "pads")
    return min(pads) < 0 or (node["mode"] != "constant" and (len(pads) != 8 or any(pads[:2] + pads[4:6])))


@_fault("PRelu", "takes one slope for each channel of an image")
def _slope_elsewhere(node: Node) -> bool:
    x, slope = (value.static_shape() for value in node.inputs)
    return len(x) not in (2, 4) or (1,) * (len(x) - len(slope)) + slope != (1, x[1], 1, 1)[: len(x)]


@_fault("Conv MaxPool", "pads SAME_LOWER as SAME_UPPER")
def _same_lower(node: Node) -> bool:
    return argument(node, "auto_pad") == "SAME_LOWER"


@_fault("Conv MaxPool", "pads a sequence only by the same given amount at both ends")
def _uneven_sequence_pads(node: Node) -> bool:
    is_automatic = node.op == "onnx.MaxPool" and argument(node, "auto_pad") != "NOTSET"
    return node.output.rank == 3 and (is_automatic or len(set(argument(node, "pads") or ())) > 1)


@_fault("AveragePool", "decides by the file's producer whether padding counts")
def _padded_average(node: Node) -> bool:
    return any(argument(node, "pads") or ()) or argument(node, "auto_pad").startswith("SAME") or node["ceil_mode"]


@_fault("MaxPool", "has no dilation")
def _dilated_pool(node: Node) -> bool:
    return max(argument(node, "dilations") or [1]) > 1


@_fault("ConvTranspose", "must crop both ends alike, without dilation")
def _uneven_crops(node: Node) -> object:
    pads = argument(node, "pads") or [0] * 4
    is_plain = argument(node, "auto_pad") == "NOTSET" and "output_shape" not in node.attrs
    return not is_plain or pads[:2] != pads[2:] or _dilated_pool(node)


@_fault("Resize", "only enlarges images: by repeating pixels, or linearly")
def _other_resizing(node: Node) -> bool:
    old, new = node.inputs[0].static_shape(), node.output.static_shape()
    mode, coordinates = argument(node, "mode"), argument(node, "coordinate_transformation_mode")
    if old[:2] != new[:2] or min(old[2:]) < 2 or any(after % before for before, after in zip(old, new)):
        return True
    if not all(float(scale).is_integer() for scale in argument(node, "scales") or ()):
        return True
    if mode == "nearest":
        return (coordinates, argument(node, "nearest_mode")) != ("asymmetric", "floor")
    return mode != "linear" or coordinates not in ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")
