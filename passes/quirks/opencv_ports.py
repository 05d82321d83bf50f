"""The ports of a channels-first model, for OpenCV's TensorFlow importer."""

from __future__ import annotations

from surgery.ext import Builder, Context, Graph, Model, Phase, Quirk, Value, graph_pass, infer_graph

from ..order import Bind

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


@graph_pass("opencv-layout", Phase.BIND, priority=Bind.INTERFACE + 1)
def make_ports_channels_last(model: Model, context: Context) -> None:
    """Add the steps that keep OpenCV from mistaking a tensor's layout, or from merging ops wrongly.

    OpenCV takes every port of rank 4 in a .pb for channels-last, and wants it with its last axis moved to the front.
    So an ONNX model's ports are moved the other way, and OpenCV takes and gives the very arrays that the model did.

    x -> Conv -> y   =>   x -> Transpose -> Conv -> Transpose -> y
    """
    target, graph = context.target, model.graph
    if Quirk.CHANNELS_FIRST_PORTS not in target.quirks or (model.dialect, target.dialect) != ("onnx", "tf"):
        return
    infer_graph(graph)
    names = [value.label for value in graph.inputs if value.rank == 4]
    names += [name for name, value in zip(graph.output_names, graph.outputs) if value.rank == 4]
    if not names:
        return
    for value in [value for value in graph.inputs if value.rank == 4]:
        uses, declared = value.uses, value.type
        value.type = declared.with_shape([(declared.shape or ())[axis] for axis in _TO_LAST])
        restored = _transposed(graph, value, _TO_FIRST)
        for user, slot in uses:
            graph.set_input(user, slot, restored)
        graph.set_outputs([restored if y is value else y for y in graph.outputs], graph.output_names)
    graph.set_outputs(
        [_transposed(graph, y, _TO_LAST) if y.rank == 4 else y for y in graph.outputs], graph.output_names
    )
    model.path = None  # the file has other ports
    context.record()
    listed = ", ".join(f"'{name}'" for name in names)
    context.assume(f"channels-last for {listed} in the .pb, so that OpenCV takes and gives the same blobs as before")


def _transposed(graph: Graph, x: Value, order: tuple[int, ...]) -> Value:
    b = Builder()
    (moved,) = b.emit("onnx.Transpose", x, types=[x.type.with_shape([(x.shape or ())[at] for at in order])], perm=order)
    moved.node.name = f"{x.label}/layout"
    b.add_to(graph)
    return moved
