"""The Enter, Merge, Switch, NextIteration and Exit nodes of one TF1 frame, as a `while`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from surgery.ext import Decline, Node, Value

from ..training.editing import through_identities
from ..training.vocabulary import ENTERS, SWITCHES
from .regions import Frame, Guards, Region, is_loop_merge, predicate_of


def build_while(
    exits: Sequence[Node], members: Iterable[Node], frame: Frame, guards: Guards, region: Region
) -> tuple[Node, list[Value | None]]:
    """A detached `while`, and the value that each of its results replaces. `members` include nested loops' nodes."""
    name = exits[0].name.rpartition("/")[0] or frame.name
    own = [node for node in members if _innermost_frame(node, guards) == frame]
    tests = [node for node in own if node.op == "tf.LoopCond"]
    if len(tests) != 1:
        raise Decline(f"the loop '{name}' has {len(tests)} LoopCond nodes instead of one")
    carried = {merge: _ends(merge, name) for merge in own if is_loop_merge(merge)}
    for entering, _ in carried.values():
        region.take(entering.output, entering.inputs[0])
        region.leaders.update(dict.fromkeys(entering.after))

    def opener(node: Node) -> Value | None:
        if node in carried:
            return carried[node][0].output
        if node.op in ENTERS and _innermost_frame(node, guards) == frame and not node.attrs.get("is_constant"):
            raise Decline(f"'{node.name}' enters the loop '{name}' for one iteration only, and not through a Merge")
        return node.inputs[0] if node in handing_on else None

    switches = {node for node in own if node.op in SWITCHES and predicate_of(node).node is tests[0]}
    handing_on = {*switches, *tests, *(node for node in own if node.op in ENTERS or node.closes_loop)}
    test = region.collect([tests[0].output], opener)
    step = region.collect([returning.output for _, returning in carried.values()], opener)
    condition, body = region.build(test, f"{name}/cond"), region.build(step, f"{name}/body")
    body.set_outputs([*body.outputs, *body.inputs[len(carried) :]])

    positions = {merge.output: position for position, merge in enumerate(carried)}
    replaced: list[Value | None] = [None] * len(region.operands)
    for leaving in exits:
        last = through_identities(leaving.inputs[0])
        position = positions.get(last.node.inputs[0]) if last.node in switches and last.index == 0 else None
        if position is None or replaced[position] is not None:
            raise Decline(f"'{leaving.name}' leaves the loop '{name}' with something other than one of its variables")
        replaced[position] = leaving.output
    types = [(old or operand).type for old, operand in zip(replaced, region.operands)]
    return Node("while", region.operands, types, name=name, graphs=[condition, body]), replaced


def _innermost_frame(node: Node, guards: Guards) -> Frame | None:
    return max((item for item in guards.of_node(node) if isinstance(item, Frame)), default=None)


def _ends(merge: Node, loop: str) -> tuple[Node, Node]:
    """The Enter and the NextIteration of a loop variable."""
    entering, returning = sorted((value.node for value in merge.inputs), key=lambda node: node.closes_loop)[-2:]
    if len(merge.inputs) != 2 or entering.op not in ENTERS or merge.outputs[1].uses:
        raise Decline(f"the Merge '{merge.name}' in the loop '{loop}' is not that of a loop variable")
    return entering, returning
