"""Random ONNX graphs of float tensors: layers, shapes, attention, scatters, sampling, transforms and quantization."""

import math
import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

STEPS = []
MICROSOFT = "com.microsoft"


def step(weight=1, opset=13, ranks=range(1, 6)):
    def register(function):
        STEPS.extend([(function, opset, ranks)] * weight)
        return function

    return register


class Maker:
    """Tensors go by name. A step takes one and its sizes, and gives another."""

    def __init__(self, seed):
        self.rng, self.nodes, self.constants, self.shapes = random.Random(seed), [], [], {}
        self.opset = self.rng.choice([13, 17, 18, 20, 23])

    def pick(self, *choices):
        return self.rng.choice(choices)

    def numbers(self, *shape):
        return np.random.default_rng(self.rng.getrandbits(32)).normal(0, 0.7, shape).astype(np.float32)

    def positions(self, size, *shape):
        return np.random.default_rng(self.rng.getrandbits(32)).integers(-size, size, shape)

    def axis(self, shape):
        return self.rng.randrange(-len(shape), len(shape))

    def partner(self, shape):
        """Something that broadcasts into `shape`: another tensor, or a constant."""
        trailing = [self.pick(size, size, 1) for size in shape[self.rng.randint(0, len(shape)) :]]
        fitting = [name for name, own in self.shapes.items() if own in (shape, trailing)]
        return self.pick(self.pick(*fitting), self.numbers(*trailing))

    def _operand(self, item):
        if item is None or isinstance(item, str):
            return item or ""
        self.constants.append(numpy_helper.from_array(np.asarray(item), f"k{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, op_type, *operands, results=1, **attrs):
        names = [f"t{len(self.nodes)}_{slot}" for slot in range(results)]
        self.nodes.append(helper.make_node(op_type, list(map(self._operand, operands)), names, **attrs))
        return names if results > 1 else names[0]

    def model(self, inputs, outputs):
        ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        graph = helper.make_graph(self.nodes, "random", ports, results, self.constants)
        return helper.make_model(graph, opset_imports=imports, ir_version=8)


@step(5)
def function(m, x, shape):
    return m.op(m.pick("Relu", "Tanh", "Sigmoid", "Abs", "Neg", "Erf", "Softplus", "HardSigmoid", "Elu", "Sin"), x)


@step(6)
def arithmetic(m, x, shape):
    return m.op(m.pick("Add", "Sub", "Mul", "Max", "Min", "Sum"), *m.rng.sample([x, m.partner(shape)], 2))


@step(2)
def bounded(m, x, shape):
    positive = m.op("Clip", x, np.float32(0.5), m.pick(None, np.float32(2)))
    return m.op("Div", m.partner(shape), positive) if m.pick(0, 1) else m.op("Pow", positive, m.numbers())


@step(2)
def choose(m, x, shape):
    return m.op("Where", m.op(m.pick("Less", "Greater"), x, m.numbers()), m.partner(shape), m.partner(shape))


@step(3)
def reduction(m, x, shape):
    kind, axes = m.pick("Sum", "Mean", "Max", "Min", "L2"), m.rng.sample(range(len(shape)), m.pick(1, len(shape[:2])))
    if m.opset >= 18 or kind == "Sum":
        return m.op(f"Reduce{kind}", x, axes, keepdims=m.pick(0, 1))
    return m.op(f"Reduce{kind}", x, axes=axes, keepdims=m.pick(0, 1))


@step(2)
def along_an_axis(m, x, shape):
    if m.pick(0, 1):
        return m.op("CumSum", x, m.axis(shape), exclusive=m.pick(0, 1), reverse=m.pick(0, 1))
    return m.op(m.pick("Softmax", "LogSoftmax"), x, axis=m.axis(shape))


@step(3)
def transpose(m, x, shape):
    return m.op("Transpose", x, perm=m.rng.sample(range(len(shape)), len(shape)))


@step(4)
def reshape(m, x, shape):
    if m.pick(0, 0, 1):
        return m.pick(lambda: m.op("Flatten", x, axis=m.axis(shape)), lambda: m.op("Unsqueeze", x, [m.axis(shape)]))()
    sizes = [1] * m.pick(2, 3, 4)
    for size in shape:
        sizes[m.rng.randrange(len(sizes))] *= size
    return m.op("Reshape", x, sizes)


@step(3)
def cut(m, x, shape):
    axis = m.axis(shape)
    if shape[axis] > 1 and m.pick(0, 0, 1):
        return m.pick(*m.op("Split", x, [1, shape[axis] - 1], axis=axis, results=2))
    if shape[axis] == 1 and m.pick(0, 1):
        return m.op("Squeeze", x, [axis])
    if m.pick(0, 1):
        return m.op("Gather", x, m.positions(shape[axis], *m.pick((), (3,), (2, 2))), axis=axis)
    return m.op("Slice", x, *([n] for n in m.pick((0, 99, axis, 2), (1, 99, axis, 1), (-1, -99, axis, -1))))


@step(3)
def enlarge(m, x, shape):
    kind = m.pick("Concat", "Tile", "Pad")
    if kind == "Concat":
        return m.op(kind, x, m.op("Tanh", x), axis=m.axis(shape))
    if kind == "Tile":
        return m.op(kind, x, [m.pick(1, 1, 2) for _ in shape])
    return m.op(kind, x, [m.pick(0, int(n > 1)) for n in shape * 2], mode=m.pick("constant", "reflect", "edge"))


@step(3)
def dense(m, x, shape):
    if len(shape) == 2 and m.pick(0, 1):
        return m.op("Gemm", x, m.numbers(3, shape[1]), m.pick(None, m.numbers(3), m.numbers(1)), transB=1, alpha=0.5)
    if len(shape) > 1 and m.pick(0, 0, 1):
        return m.op("MatMul", x, m.op("Transpose", x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]))
    return m.op("MatMul", x, m.numbers(shape[-1], m.pick(1, 4, 6)))


def window(m, shape):
    kernel = [m.rng.randint(1, min(size, 3)) for size in shape[2:]]
    pads = [m.rng.randrange(size) for size in kernel * 2]
    padding = m.pick({"pads": pads}, {"pads": pads[: len(kernel)] * 2}, {}, {"auto_pad": "SAME_UPPER"})
    strides = [1 if size == 1 and "auto_pad" in padding else m.pick(1, 1, 2) for size in kernel]
    return {"kernel_shape": kernel, "strides": strides, **padding}


@step(6, ranks=(3, 4, 5))
def convolution(m, x, shape):
    settings, groups = window(m, shape), m.pick(1, 1, shape[1])
    if m.pick(0, 0, 1):
        return m.op("ConvTranspose", x, m.numbers(shape[1], 2, *settings["kernel_shape"]), m.numbers(2), **settings)
    weights = m.numbers(groups * m.pick(1, 2), shape[1] // groups, *settings["kernel_shape"])
    return m.op("Conv", x, weights, m.numbers(len(weights)), group=groups, **settings)


@step(3, ranks=(2, 3, 4))
def by_channel(m, x, shape):
    if m.pick(0, 1):
        return m.op("PRelu", x, m.numbers(shape[1], *[1] * (len(shape) - 2)))
    return m.op("BatchNormalization", x, *m.numbers(3, shape[1]), np.abs(m.numbers(shape[1])) + 0.1)


@step(3, ranks=(3, 4, 5))
def pool(m, x, shape):
    if m.pick(0, 0, 1):
        return m.op(m.pick("GlobalMaxPool", "GlobalAveragePool"), x)
    return m.op(m.pick("MaxPool", "AveragePool", "LpPool"), x, **window(m, shape))


@step(ranks=(3, 4))
def unpool(m, x, shape):
    settings = {name: own for name, own in window(m, shape).items() if name != "auto_pad"}
    return m.op("MaxUnpool", *m.op("MaxPool", x, results=2, **settings), shape, **settings)


@step(2, ranks=(4,))
def resize(m, x, shape):
    scales = np.float32([1, 1, m.pick(1, 2), m.pick(2, 3)])
    coordinates = m.pick("asymmetric", "half_pixel")
    return m.op("Resize", x, None, scales, mode=m.pick("nearest", "linear"), coordinate_transformation_mode=coordinates)


@step(2, opset=17, ranks=(2, 3, 4))
def normalize(m, x, shape):
    if len(shape) > 2 and m.pick(0, 1):
        return m.op("InstanceNormalization", x, m.numbers(shape[1]), m.numbers(shape[1]), epsilon=0.1)
    return m.op("LayerNormalization", x, m.numbers(shape[-1]), m.numbers(shape[-1]), epsilon=0.1)


@step(2)
def scatter(m, x, shape):
    axis, reduction = m.axis(shape), {"reduction": m.pick("add", "mul", "max")} if m.opset >= 18 else {}
    if m.pick(0, 1):
        return m.op("ScatterND", x, m.positions(shape[0], 1, 1), m.numbers(1, *shape[1:]), **reduction)
    sizes = [1 if at == axis % len(shape) else size for at, size in enumerate(shape)]
    places = m.positions(shape[axis], *sizes)
    return m.op("ScatterElements", x, places, m.op("GatherElements", m.op("Neg", x), places, axis=axis), axis=axis)


@step(opset=20, ranks=(4,))
def sample(m, x, shape):
    return m.op("GridSample", x, m.numbers(shape[0], 3, 2, 2), padding_mode=m.pick("zeros", "border", "reflection"))


@step(opset=18, ranks=(3,))
def fold(m, x, shape):
    return m.op("Col2Im", x, [shape[1] + shape[2] - 1, 1], [shape[1], 1])


@step(opset=20, ranks=(2, 3))
def transform(m, x, shape):
    return m.op("DFT", m.op("Unsqueeze", x, [-1]), None, len(shape) - 1, onesided=m.pick(0, 1))


@step(ranks=(3, 4))
def determinant(m, x, shape):
    return m.op("Det", m.op("Tanh", m.op("MatMul", x, m.numbers(shape[-1], shape[-2])))) if shape[-2] < 6 else x


@step(3, opset=23, ranks=(4,))
def attention(m, x, shape):
    if shape[3] % 2 == 0:
        tables = [m.numbers(shape[0], shape[2], shape[3] // 2) for _ in range(2)]
        x = m.op("RotaryEmbedding", x, *tables, interleaved=m.pick(0, 1))
    return m.op("Attention", x, m.op("Tanh", x), x, is_causal=m.pick(0, 1))


@step(2, ranks=(3,))
def fused(m, x, shape):
    width, lengths = shape[2], np.int32(m.positions(shape[1], shape[0]) % shape[1] + 1)
    settings = {"domain": MICROSOFT, "num_heads": m.pick(1, width), "unidirectional": m.pick(0, 1)}
    if m.pick(0, 1):
        y = m.op("Attention", x, m.numbers(width, 3 * width), m.numbers(3 * width), m.pick(lengths, None), **settings)
    else:
        y = m.op("MultiHeadAttention", x, x, m.op("Tanh", x), None, m.pick(lengths, None), **settings)
    y = m.op("SkipLayerNormalization", x, y, m.numbers(width), m.numbers(width), domain=MICROSOFT, epsilon=0.1)
    return m.op("Reshape", y, shape)


@step(ranks=(2, 3))
def scan(m, x, shape):
    axis = m.rng.randrange(len(shape))
    row = shape[:axis] + shape[axis + 1 :]
    total, item, following, shown = (helper.make_tensor_value_info(f"{x}/{len(m.nodes)}{n}", 1, row) for n in "abcd")
    nodes = [helper.make_node("Add", [total.name, item.name], [following.name])]
    nodes.append(helper.make_node("Tanh", [following.name], [shown.name]))
    body = helper.make_graph(nodes, "step", [total, item], [following, shown])
    ways = {"scan_input_axes": [axis], "scan_input_directions": [m.pick(0, 1)]}
    return m.op("Scan", m.numbers(*row), x, results=2, body=body, num_scan_inputs=1, **ways)[m.pick(0, 1)]


@step(ranks=(1, 2, 3))
def quantized_weights(m, x, shape):
    weights, scales = np.int8(m.numbers(shape[-1], 3) * 30), np.abs(m.numbers(3)) / 50 + 0.001
    return m.op("MatMul", x, m.op("DequantizeLinear", weights, scales, np.int8([0] * 3), axis=1))


def _inferred_shape(model):
    (output,) = onnx.shape_inference.infer_shapes(model).graph.output
    return [size.dim_value for size in output.type.tensor_type.shape.dim]


def random_model(seed, leaves_open=False):
    """A model and its inputs. If it `leaves_open` some sizes, it still takes only those of these inputs."""
    m = Maker(seed)
    shape = [m.pick(1, 1, 2), *(m.pick(1, 2, 3, 4, 6) for _ in range(m.pick(1, 2, 2, 3, 3, 3)))]
    m.shapes["x"] = shape
    for _ in range(m.rng.randint(2, 7)):
        x, counts = m.pick(*list(m.shapes)[-2:]), (len(m.nodes), len(m.constants))
        fitting = [own for own, opset, ranks in STEPS if opset <= m.opset and len(m.shapes[x]) in ranks]
        result = m.pick(*fitting)(m, x, m.shapes[x])
        sizes = _inferred_shape(m.model({"x": shape}, [result]))
        if 0 < len(sizes) <= 5 and 0 < math.prod(sizes) <= 2000:
            m.shapes[result] = sizes
        else:
            del m.nodes[counts[0] :], m.constants[counts[1] :]
    outputs = list(m.shapes)[1:][-2:] or [m.op("Neg", "x")]
    declared = [m.pick(size, f"size_{axis}") if leaves_open else size for axis, size in enumerate(shape)]
    return m.model({"x": declared}, outputs), [m.numbers(*shape)]
