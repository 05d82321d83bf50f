"""Tries each of the faster forms on the finished builtins."""

from __future__ import annotations

from surgery.ext import Context, Graph, Layer, Model, Node, Phase, Runs, graph_pass, ops_with

from ..order import Finish
from . import copies, forms, layers
from .building import NAME, Rewrite, is_float, try_rewrite, wants_speed

# In order: each step sees what the earlier ones built.
_STEPS: tuple[tuple[Rewrite, str], ...] = (
    (layers.convolve_before_enlarging, "CONV_2D"),
    (layers.two_classes_by_sigmoid, "SOFTMAX"),
    (layers.separate_max_pool, "MAX_POOL_2D"),
    (layers.transposed_to_plain, "TRANSPOSE_CONV"),
    (forms.as_reshape, "SQUEEZE EXPAND_DIMS"),
    (forms.strided_slice_to_slice, "STRIDED_SLICE"),
    (forms.split_to_slices, "SPLIT SPLIT_V"),
    (forms.unpack_to_slices, "UNPACK"),
    (forms.pack_to_concatenation, "PACK"),
    (forms.mirror_to_concatenation, "MIRROR_PAD"),
    (forms.upsampling_to_concatenation, "RESIZE_NEAREST_NEIGHBOR"),
    (forms.pad_whole_rows, "PAD PADV2"),
    (forms.subsample_by_convolution, "MAX_POOL_2D AVERAGE_POOL_2D"),
    (forms.spell_out_normalization, "LOCAL_RESPONSE_NORMALIZATION"),
    (copies.merge_reshapes, "RESHAPE"),
    (copies.slice_of_concatenation, "SLICE STRIDED_SLICE"),
    (copies.reuse_concatenation, "CONCATENATION"),
    (copies.nest_concatenation, "CONCATENATION"),
)


@graph_pass(NAME, Phase.FINISH, runs=Runs.CLEANUP, priority=Finish.SPEED)
def speed_up(model: Model, context: Context) -> None:
    """Give a model that is converted for LiteRT the forms that XNNPACK runs fastest. Name it to do so for a .tflite."""
    if not wants_speed(context):
        return
    # Any other open size depends on the data. XNNPACK fails on some empty tensors, so those ops stay out of it.
    takes_open_sizes = not all(x.type.is_static for x in model.graph.inputs)
    for graph in list(model.all_graphs()):
        if graph.find(*ops_with(Layer, "tfl")):  # else XNNPACK has little to gain
            _improve(graph, context, takes_open_sizes)


def _is_static(node: Node) -> bool:
    return all(x.type.is_static for x in (*node.inputs, *node.outputs) if not x.is_absent)


def _improve(graph: Graph, context: Context, takes_open_sizes: bool) -> None:
    for node in graph.find("tfl.CONV_2D"):
        if node.graph is graph:
            layers.merge_siblings(node, context)
    for rewrite, ops in _STEPS:
        for node in [node for op in ops.split() for node in graph.find(f"tfl.{op}")]:
            if node.graph is graph and is_float(node) and (takes_open_sizes or _is_static(node)):
                try_rewrite(node, rewrite, context)
