"""The graph as networkx sees it."""

import networkx as nx
import pytest

from surgery import Graph, Node, Type


def test_networkx_sees_the_graph_as_it_is_now_and_cannot_change_it():
    graph = Graph()
    x = graph.add_input("x", Type("float32", (2,)))
    view = graph.as_networkx()
    square = graph.add(Node("tf.Mul", [x, x], [x.type]))
    graph.add_order(x.node, square)
    assert isinstance(view, nx.MultiDiGraph) and list(nx.topological_sort(view)) == [x.node, square]
    assert sorted(key for *_, key in view.in_edges(square, keys=True)) == [-1, 0, 1]
    with pytest.raises(nx.NetworkXError):
        view.remove_node(square)
