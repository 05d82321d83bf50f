from surgery.ir import Graph
from surgery.testing import assert_repairs, f32, one_op


def test_a_subgraph_that_nothing_calls_is_dropped():
    model = one_op("tfl.TANH", f32(2))
    model.graphs.append(Graph("NoOp"))
    assert len(assert_repairs(model, "drop-unused-subgraphs", "armnn-parser").graphs) == 1
