"""The sizes and positions in a loop, as sums of whole numbers, so that they can be compared although they are open."""

from __future__ import annotations

from collections.abc import Hashable

from surgery.ext import Decline, Node, Value, product

Sum = dict[Hashable, int]  # a factor for each term: `ONE`, `STEP`, or what is only known at run time
ONE, STEP = "one", "step"
_WHOLE = ("int32", "int64")


def plus(first: Sum, second: Sum, sign: int = 1) -> Sum:
    totals = {term: first.get(term, 0) + sign * second.get(term, 0) for term in {**first, **second}}
    return {term: factor for term, factor in totals.items() if factor}


def _number(number: int) -> Sum:
    return {ONE: number} if number else {}


class Steps:
    """`count` is how often a loop runs. `sizes` holds what the caller knows of the body's tensors, by axis."""

    def __init__(self, loop: Node) -> None:
        self.sizes: dict[tuple[Value, int], Sum] = {}
        self.outside: dict[Value, Value] = {}  # for each input that no step changes
        self._counters: dict[Value, Sum] = {}
        self.count: Sum = {}
        condition, body = loop.graphs
        for initial, tested, before, after in zip(loop.inputs, condition.inputs, body.inputs, body.outputs):
            if after is before:
                self.outside[tested] = self.outside[before] = initial
            elif before.rank == 0 and before.dtype in _WHOLE and self.element(after) == {(before, 0): 1, ONE: 1}:
                self._counters[tested] = self._counters[before] = plus(self.element(initial), {STEP: 1})
        self.count = self._bound(condition.outputs[0])

    @property
    def backward(self) -> Sum:
        """The position of each step if they go from last to first."""
        return plus(self.count, {ONE: 1, STEP: 1}, -1)

    def _bound(self, test: Value) -> Sum:
        if test.node.op == "tf.LogicalAnd":
            first, second = map(self._bound, test.node.inputs)
            if first == second or {*first, *second} == {ONE}:
                return min(first, second, key=lambda bound: bound.get(ONE, 0))
        if test.node.op == "tf.Less" and test.rank == 0:
            position, end = map(self.element, test.node.inputs)
            if STEP not in (bound := plus(plus(end, position, -1), {STEP: 1})):
                return bound
        raise Decline("it does not count its steps")

    def element(self, x: Value, at: int = 0) -> Sum:
        """One element of a small integer tensor, counted flat."""
        x = self.outside.get(x, x)
        node, known = x.node, x.ints()
        if x.dtype not in _WHOLE or not known:
            raise Decline("it is no size")
        if (number := known[at]) is not None:
            return _number(number)
        if x in self._counters:
            return self._counters[x]
        match node.op:
            case "tf.Add" | "tf.Sub" if x.rank == 0:
                first, second = map(self.element, node.inputs)
                return plus(first, second, 1 if node.op == "tf.Add" else -1)
            case "tf.Maximum" if x.rank == 0 and self.count:  # the rows that a list lacks, when it has one a step
                if [*map(self.element, node.inputs)] == [plus({}, self.backward, -1), {}]:
                    return {}
            case "tf.Shape":
                return self.size(node.inputs[0], at)
            case "tf.Reshape":
                return self.element(node.inputs[0], at)
            case "tf.Pack" | "tf.ConcatV2" if x.rank == 1:
                places = [(part, place) for part in node.data_inputs() for place in range(part.type.size or 0)]
                return self.element(*places[at])
            case "tf.Slice" | "tf.StridedSlice" | "tf.GatherV2" if node.inputs[0].rank == 1:
                if (place := _source_place(node, at)) is not None:
                    return self.element(node.inputs[0], place)
        return {(x, at): 1}

    def size(self, x: Value, axis: int) -> Sum:
        x = self.outside.get(x, x)
        node = x.node
        if x.shape and (size := x.shape[axis]) is not None:
            return _number(size)
        if (x, axis) in self.sizes:
            return self.sizes[x, axis]
        match node.op:
            case "tf.Transpose":
                return self.size(node.inputs[0], node["perm"][axis])
            case "tf.Reshape" if (source := _open_axis_kept(node)) is not None:  # a Transpose with a batch of 1
                return self.size(node.inputs[0], source)
            case "tf.ReverseV2":
                return self.size(node.inputs[0], axis)
            case "tf.ExpandDims" if node["axis"] == 0:
                return self.size(node.inputs[0], axis - 1)
            case "tf.Fill" | "tf.BroadcastTo":
                return self.element(node.inputs[node.op == "tf.BroadcastTo"], axis)
            case "tf.Pad":
                margins = plus(self.element(node.inputs[1], 2 * axis), self.element(node.inputs[1], 2 * axis + 1))
                return plus(self.size(node.inputs[0], axis), margins)
        return {(x, "size", axis): 1}


def _open_axis_kept(reshape: Node) -> int | None:
    """The operand's one open axis, if the result has just one too, and of the same size."""
    old, new = reshape.inputs[0].shape or (), reshape.output.shape or ()
    rests = {product([size for size in shape if size is not None]) for shape in (old, new)}
    return old.index(None) if old.count(None) == new.count(None) == 1 and len(rests) == 1 and 0 not in rests else None


def _source_place(node: Node, at: int) -> int | None:
    """Which element of a vector a slice or a gather has at some place."""
    starts = node.inputs[1].const
    if starts is None or starts.min() < 0:
        return None
    if node.op == "tf.GatherV2":
        return int(starts.flat[at])
    is_plain = node.op == "tf.Slice" or (
        node.get("strides") == [1] and not node["begin_mask"] and node.output.rank != 2
    )
    return int(starts.flat[0]) + at if is_plain and not node.get("ellipsis_mask") else None
