"""The outputs that OpenCV's ONNX importer cannot give."""

from __future__ import annotations

from surgery.ext import Context, Decline, Model, Phase, Quirk, graph_pass

from ..order import Finish


@graph_pass("opencv-layout", Phase.FINISH, priority=Finish.SHARED_WEIGHTS)
def refuse_constant_outputs(model: Model, context: Context) -> None:
    """Add the steps that keep OpenCV from mistaking a tensor's layout, or from merging ops wrongly.

    It finds an output by the name of its layer, and makes no layer of a constant.
    """
    if Quirk.NEEDS_INPUTS_READ not in context.target.quirks or context.target.dialect != "onnx":
        return
    for value, name in zip(model.graph.outputs, model.graph.output_names):
        if value.const is not None:
            raise Decline(f"the output '{name}' is a constant, which OpenCV cannot give; leave it out with --outputs")
