"""The steps of quantization, in order."""

from __future__ import annotations

from collections import defaultdict

from surgery.ext import Context, Layer, Model, Refusal, integers, run_on_data

from .conversion import Conversion
from .costs import Costs, layer_name, widen_where_needed
from .curves import gather_curves
from .equalizing import equalize
from .scales import Scales
from .statistics import Statistics
from .weights import pack_weights

_CONVERSIONS = ("tfl.QUANTIZE", "tfl.DEQUANTIZE")


def run_steps(model: Model, context: Context) -> None:
    dtype = context.options.quantize or ""
    if dtype not in integers.BIAS_TYPES:
        return pack_weights(context, dtype)
    for graph in list(model.all_graphs()):
        gather_curves(graph, context, dtype)
    equalize(context)
    statistics = Statistics(model)
    run_on_data(model, context, statistics)
    scales = Scales(context, statistics, dtype)
    layers = [node for node in model.walk() if node.trait(Layer) and integers.is_real(node.output)]
    if not scales.forms.keys() & layers and any(statistics.has_run(n) and integers.scaling(n) for n in layers):
        raise Refusal(f"{context.target.name} runs none of this model's layers in {dtype}. Try another --quantize.")
    costs = Costs(context, scales)
    widen_where_needed(context, scales, costs)
    context.rounding_costs = {layer_name(value): cost for value, cost in reversed(costs.each().items())}
    Conversion(context, scales).run()
    _name_islands(model, context, statistics)


def _name_islands(model: Model, context: Context, statistics: Statistics) -> None:
    islands: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for node in model.walk():
        if node.inputs and node.op not in _CONVERSIONS and any(map(integers.is_real, (*node.inputs, *node.outputs))):
            islands[node.op, statistics.has_run(node) or not integers.scaling(node)].append(node.source[1] or node.name)
    for (op, has_run), names in islands.items():
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        why = f"{context.target.name} has no integer form that suits it" if has_run else "calibration never reaches it"
        context.warn(f"{op.rpartition('.')[2]} ('{names[0]}'{more}) stays in float: {why}")
