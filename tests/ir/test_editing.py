"""The edits that work on many nodes at once."""

from surgery import Graph, Node, Type

VECTOR = Type("float32", (2,))


def start():
    graph = Graph()

    def add(*inputs, op="tf.Identity"):
        return graph.add(Node(op, inputs, [VECTOR])).output

    return graph, graph.add_input("x", VECTOR), add


def test_a_bypassed_chain_hands_on_its_first_value():
    graph, x, add = start()
    second = add(first := add(x))
    total = add(second, x, first, op="tf.AddN")
    graph.set_outputs([total, second])
    graph.bypass({first: x, second: first})
    assert graph.nodes == [x.node, total.node] and graph.outputs == [total, x]
    assert total.node.inputs == (x, x, x) and sorted(slot for _, slot in x.uses) == [0, 1, 2]


def test_pruning_takes_all_that_leads_only_to_loose_ends():
    graph, x, add = start()
    shared = add(x)
    fork = add(shared)
    dead = [fork, left := add(fork), right := add(fork), add(left, right, op="tf.Add")]
    waited_for, y = add(x), add(shared)
    graph.add_order(waited_for.node, y.node)
    graph.set_outputs([y])
    assert graph.prune() == [value.node for value in dead]
    assert graph.nodes == [x.node, shared.node, waited_for.node, y.node]


def test_pruning_takes_a_loop_that_nothing_reads():
    graph, x, add = start()
    again = add(merged := add(x, op="tf.Merge"), op="tf.NextIteration")
    again.node.closes_loop = True
    graph.set_inputs(merged.node, [x, again])
    graph.set_outputs([x])
    assert graph.prune() == [merged.node, again.node]


def test_ordering_edges_are_those_that_stand_now():
    graph, x, add = start()
    a, b, c, d = (add(x).node for _ in range(4))
    for before, after in ((a, b), (b, c), (x.node, d)):
        graph.add_order(before, after)
    graph.remove_order(x.node, d)
    graph.remove(b)
    assert graph.ordering_edges() == [(a, c)]
