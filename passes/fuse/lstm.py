"""Replaces whatever computes an LSTM by TFLite's fused op, which needs far less RAM but keeps its state."""

from __future__ import annotations

from surgery.ext import Context, Model, Phase, Reason, Recurrent, Role, Runs, graph_pass

from ..order import Loops

_NAME = "fuse-lstm"
_WITH_TANH = ("tf.Tanh", "tf.LSTMBlockCell", "tf.BlockLSTM", "tf.BlockLSTMV2")


@graph_pass(_NAME, Phase.LOOPS, runs=Runs.ON_REQUEST, priority=Loops.FUSED_LSTM, role=Role.ADDS_STATE)
def fuse_lstm(model: Model, context: Context) -> None:
    """Make one UNIDIRECTIONAL_SEQUENCE_LSTM of an LSTM's loop or steps. It must be reset before each run.

    x -> while(FullyConnected, Split, Sigmoid, Tanh, Mul, Add) -> h   =>   x -> UNIDIRECTIONAL_SEQUENCE_LSTM -> h
    """
    if doubts := _fuse_all(model, context):
        context.warn(Reason(doubts[0]).after(f"{_NAME} left a cell as it is: "))
    elif _NAME not in context.changes:
        context.warn(f"{_NAME} found no float LSTM of two steps or more, with sigmoid gates and tanh")


@graph_pass(_NAME, Phase.LOOPS, priority=Loops.FUSED_LSTM, role=Role.ADDS_STATE)
def fuse_lstm_to_quantize(model: Model, context: Context) -> None:
    """The int8 kernel keeps its cell state in 16 bits, which separate int8 ops cannot."""
    if context.options.quantize == "int8" and _NAME not in context.requested:
        _fuse_all(model, context)


def _fuse_all(model: Model, context: Context) -> list[str]:
    """Returns why cells were left."""
    graphs = [graph for graph in model.graphs if graph.find(*_WITH_TANH, nested=True)]
    if not graphs:
        return []
    from .lstm_fusion import FUSED, Fusion  # few jobs get this far

    if not context.target.has(FUSED):
        return [f"{context.target.name} has no UNIDIRECTIONAL_SEQUENCE_LSTM"]
    if any(node.effect or ((cell := node.trait(Recurrent)) and cell.streams) for node in model.walk()):
        return ["the model has other state, which resetting the fused op would clear too"]
    if not all(value.type.is_static for graph in graphs for value in graph.inputs):
        return [Reason.unsized("the fused op's state needs a fixed batch and a fixed number of steps")]
    return [doubt for graph in graphs for doubt in Fusion(graph, context).run()]
