"""AveragePool counts the padding that the model declares, and not what `ceil_mode` adds."""

import itertools

import pytest
from onnx import TensorProto, helper
from support import assert_close, run_in

from surgery.testing import weights

from .mending import repaired


@pytest.mark.parametrize(("ceil_mode", "count_include_pad"), [(1, 1), (1, 0), (0, 1)])
def test_average_pools_agree_with_onnx_runtime(ceil_mode, count_include_pad):
    windows = itertools.product([2, 3], [1, 2, 3], [0, 1], [0, 1])
    flags = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    nodes = [
        helper.make_node(
            "AveragePool", ["x"], [f"y{n}"], kernel_shape=[k, k], strides=[s, s], pads=[a, a, z, z], **flags
        )
        for n, (k, s, a, z) in enumerate(windows)
    ]
    outputs = [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, [None] * 4) for node in nodes]
    graph = helper.make_graph(
        nodes, "main", [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 2, 5, 6])], outputs
    )
    model, x = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9), weights(1, 2, 5, 6)
    assert_close(run_in("litert", repaired(model, "tflite"), [x]), run_in("onnxruntime", model, [x]))
