"""What the graph says about the values and sizes that an input may have, found by following it forward."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..ir import FLOATS, INTEGERS, Array, Model, Node, Value, find_spec
from ..ops import tables
from .subject import Subject, called_graphs

_VISITS = 400
_IDENTITIES = ("tf.Identity", "tf.Cast", "tf.Enter", "tf.Switch", "tf.RefSwitch", "tf.ReadVariableOp")


@dataclass
class Hints:
    """`is_index`: it looks up a table, of `rows` rows if known. `is_position`: it leads to some index, size or count.

    `is_mask`: it holds zeros and ones. `markers` are values that it is tested for, such as padding. `sizes` are those
    of the weights that it meets, and `shapes` those that it is reshaped to. `magnitude` is what the model scales down
    to 1, as with pixels. `keys` are those of the tables in which it may be looked up.
    """

    is_index: bool = False
    rows: int | None = None
    is_position: bool = False
    is_mask: bool = False
    magnitude: float = 1.0
    markers: list[float] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    keys: list[Array] = field(default_factory=list)


def find_hints(source: Value, model: Model) -> Hints:
    hints = Hints()
    # Each value comes with whether it still holds the input's own numbers.
    pending, seen = [(source, True)], {source}
    for value, is_own in pending:
        for user, slot in value.uses if len(pending) < _VISITS else ():
            if is_own:
                _note_use(hints, user, slot, model)
            spec = user.spec
            is_index = spec is not None and spec.roles(len(user.inputs))[slot].index
            is_gathered = user.hub_op == "tf.GatherV2" and slot == 1
            hints.is_position |= value.dtype not in FLOATS and (is_index or is_gathered or bool(user.graphs))
            hints.is_index |= is_own and is_gathered
            if is_index or is_gathered or user.hub_op in ("tf.Shape", "tf.Size", "tf.Rank"):
                continue
            hub = find_spec(user.hub_op)
            keeps = user.hub_op in (*_IDENTITIES, "tf.Merge") or any(own and own.moves_data for own in (spec, hub))
            following = [(inner, is_own) for inner in _parameters(user, slot, model)]
            following = following or [(result, is_own and keeps) for result in user.outputs]
            for result, still_own in following:
                if result not in seen and (still_own or result.dtype in (*INTEGERS, "unknown")):
                    seen.add(result)
                    pending.append((result, still_own))
    return hints


def _parameters(node: Node, slot: int, model: Model) -> list[Value]:
    """What an operand is called inside the graphs that a node runs. A branch's condition is not passed in."""
    places = [(graph, slot - len(node.inputs) + len(graph.inputs)) for graph in called_graphs(node, model)]
    return [graph.inputs[place] for graph, place in places if 0 <= place < len(graph.inputs)]


def _note_use(hints: Hints, user: Node, slot: int, model: Model) -> None:
    kind, others = user.hub_op, [value for place, value in enumerate(user.inputs) if place != slot]
    rows = _rows(user, slot, model)
    if rows and rows > 0:
        hints.rows = min(rows, hints.rows or rows)
    constant = others[0].const if others else None
    number = _number(others[0]) if others else None
    hints.magnitude = max(hints.magnitude, _magnitude(kind, slot, constant))
    if kind in tables.FINDS and slot == 1:  # the table itself may lie outside the function
        hints.keys += _table_keys(model)
    elif kind in ("tfl.HASHTABLE_LOOKUP", "nn.Lookup") and slot == 0 and constant is not None:
        hints.keys.append(constant)
    elif kind in ("tf.Equal", "tf.NotEqual") and number is not None:
        hints.markers.append(number)
    elif kind == "tf.Sign" or (kind == "tf.Cast" and user.output.dtype == "bool"):
        hints.markers.append(0)
    elif kind == "tf.Sub" and number == 1:  # attention's (1 - mask) * -10000
        factors = [_number(value) for node, _ in user.output.uses if node.hub_op == "tf.Mul" for value in node.inputs]
        hints.is_mask |= any(abs(factor or 0) >= 1000 for factor in factors)
    elif kind == "tf.Reshape" and slot == 0 and constant is not None:
        hints.shapes.append(tuple(abs(size) or 1 for size in constant.reshape(-1).tolist()))
    elif others and (shape := _weight_shape(others[0], model)):
        hints.sizes += [size for size in reversed(shape) if size]


def _table_keys(model: Model) -> list[Array]:
    nodes = Subject(model).nodes
    imported = [node.inputs[1].const for node in nodes if node.op in tables.IMPORTS and len(node.inputs) > 1]
    noted = [
        node.attrs[tables.CONTENTS][0] for node in nodes if node.op in tables.TABLES and tables.CONTENTS in node.attrs
    ]
    return noted or [keys.reshape(-1) for keys in imported if keys is not None]


def _magnitude(kind: str, slot: int, constant: Array | None) -> float:
    if constant is None or not 0 < constant.size <= 4 or constant.dtype.kind != "f":
        return 1.0
    size = float(abs(constant).max())
    if kind == "tf.Mul" and size:
        size = 1 / size
    elif kind not in ("tf.RealDiv", "tf.Sub") or slot:
        return 1.0
    return size if 50 <= size <= 1 << 16 else 1.0


def _number(value: Value) -> float | None:
    const = value.const
    return const.item() if const is not None and const.size == 1 and const.dtype.kind in "iuf" else None


def _rows(user: Node, slot: int, model: Model) -> int | None:
    kind = user.hub_op
    if kind == "tf.OneHot" and slot == 0:
        return int(_number(user.inputs[1]) or 0)
    if (kind == "tf.GatherV2" and slot == 1) or (kind == "tfl.EMBEDDING_LOOKUP" and slot == 0):
        shape, axis = _weight_shape(user.inputs[1 - slot], model), user.get("axis", 0)
        return shape[axis] if shape and isinstance(axis, int) and -len(shape) <= axis < len(shape) else None
    if kind in ("tf.GatherNd", "tf.TensorScatterUpdate") and slot == 1:
        used = (user.inputs[1].shape or (None,))[-1]
        return min((size for size in (_weight_shape(user.inputs[0], model) or ())[:used] if size), default=None)
    return None


def _weight_shape(value: Value, model: Model) -> tuple[int | None, ...] | None:
    """A graph as read may lack types, but a weight lies at most a few pass-through nodes from its declaration."""
    for _ in range(4):
        if value.node.name in model.variables:
            return model.variables[value.node.name].type.shape
        if value.shape or not value.node.inputs or value.node.hub_op not in _IDENTITIES:
            break
        value = value.node.inputs[0]
    return value.shape or (value.type.element.shape if value.type.element else None)
