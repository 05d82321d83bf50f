"""Orders a graph once for all its runs. Each TensorFlow 1 frame becomes one step of the frame around it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...errors import ModelError
from ...ir import CONST, INPUT, NONE, Graph, Node, Value

ENTER = ("tf.Enter", "tf.RefEnter")
EXIT = ("tf.Exit", "tf.RefExit")
NEXT_ITERATION = ("tf.NextIteration", "tf.RefNextIteration")


class Step:
    """A node, with the slots that it reads, waits for, writes, and is the last to need.

    `done` is the slot that tells the nodes ordered after this one whether it ran.
    """

    __slots__ = ("done", "frees", "memo", "node", "reads", "waits", "writes")

    def __init__(self, node: Node, reads: list[int], waits: list[int], writes: list[int], done: int | None) -> None:
        self.node, self.reads, self.waits, self.writes, self.done = node, reads, waits, writes, done
        self.frees: list[int] = []
        self.memo: Any = None

    @property
    def results(self) -> list[int]:
        return self.writes if self.done is None else [*self.writes, self.done]


class Frame:
    """The steps of one iteration.

    Its NextIteration and Exit steps write to slots of their own, which `carried` and `leaving` pair with the slots
    that the next iteration and the outer frame read. `first_only` are the slots that only the first iteration sees.
    """

    def __init__(self, name: str = "", parent: Frame | None = None) -> None:
        self.name, self.parent = name, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.steps: list[Step | Frame] = []
        self.children: dict[str, Frame] = {}
        self.first_only: list[int] = []
        self.carried: list[tuple[int, int]] = []
        self.leaving: list[tuple[int, int]] = []
        self.frees: list[int] = []

    def child(self, name: str) -> Frame:
        if name not in self.children:
            self.children[name] = Frame(name, self)
        return self.children[name]

    @property
    def reads(self) -> list[int]:
        return [slot for step in self.steps for slot in (*step.reads, *step.waits)]

    @property
    def waits(self) -> list[int]:
        return []

    @property
    def results(self) -> list[int]:
        return [outer for _, outer in self.leaving]


class Plan:
    """What `roots` need of a graph. A run starts from a copy of `slots`, which holds the constants."""

    def __init__(self, graph: Graph, roots: Iterable[Node]) -> None:
        needed = graph.ancestors([*roots, *(value.node for value in graph.inputs)])
        nodes = [node for node in graph.ordered() if node in needed]
        self.slots: list[Any] = []
        self._places: dict[Value | Node, int] = {}
        self.root = Frame()
        steps = [step for node in nodes if (step := self._step(graph, node))]
        if any(node.op in ENTER for node in nodes):
            self._distribute(graph, steps)
        else:
            self.root.steps = list(steps)
        self.inputs = [self._slot(value) for value in graph.inputs]
        self.outputs = [self._slot(value) for value in graph.outputs]
        self._note_last_uses()

    def _slot(self, key: Value | Node) -> int:
        slot = self._places.get(key)
        if slot is None:
            slot = self._places[key] = self._new_slot()
        return slot

    def _new_slot(self) -> int:
        self.slots.append(None)
        return len(self.slots) - 1

    def _step(self, graph: Graph, node: Node) -> Step | None:
        leaders = graph.control_inputs(node)
        if node.op == CONST and not leaders and "value" in node.attrs:
            self.slots[self._slot(node.output)] = node.attrs["value"]
            return None
        if node.op in (INPUT, NONE):
            return None
        done = self._slot(node) if graph.control_outputs(node) else None
        reads, writes = [self._slot(value) for value in node.inputs], [self._slot(value) for value in node.outputs]
        return Step(node, reads, [self._slot(leader) for leader in leaders], writes, done)

    def _distribute(self, graph: Graph, steps: Sequence[Step]) -> None:
        """Put each step into the deepest frame that its operands come from."""
        delivers_to: dict[Node, Frame] = {}
        for step in steps:
            node = step.node
            sources = [delivers_to[before] for before in graph.predecessors(node) if before in delivers_to]
            frame = max(sources, key=lambda source: source.depth, default=self.root)
            frame.steps.append(step)
            if node.op in ENTER:
                delivers_to[node] = inner = frame.child(node.attrs.get("frame_name", ""))
                inner.first_only += [] if node.attrs.get("is_constant") else step.results
            elif node.op in EXIT and frame.parent:
                delivers_to[node] = frame.parent
                frame.leaving += self._buffer(step)
            else:
                delivers_to[node] = frame
                frame.carried += self._buffer(step) if node.op in NEXT_ITERATION else []
        _nest(self.root)

    def _buffer(self, step: Step) -> list[tuple[int, int]]:
        """Divert a step's results to new slots, and pair those with the old."""
        visible = step.results
        step.writes = [self._new_slot() for _ in step.writes]
        step.done = None if step.done is None else self._new_slot()
        return list(zip(step.results, visible))

    def _note_last_uses(self) -> None:
        needed_later = set(self.outputs)
        for step in reversed(self.root.steps):
            step.frees = [slot for slot in (*step.reads, *step.waits, *step.results) if slot not in needed_later]
            needed_later.update(step.frees)


def _nest(frame: Frame) -> None:
    """Order a frame's steps and inner frames so that each inner frame runs after its Enters and before its readers."""
    if not frame.children:
        return
    for child in frame.children.values():
        _nest(child)
    items: list[Step | Frame] = [*frame.steps, *frame.children.values()]
    producers = {slot: item for item in items for slot in item.results}

    def needs(item: Step | Frame) -> Iterator[Step | Frame]:
        return (producers[slot] for slot in (*item.reads, *item.waits) if slot in producers)

    frame.steps = []
    finished: dict[Step | Frame, bool] = {}
    for item in items:
        stack = [] if item in finished else [(item, needs(item))]
        while stack:
            current, pending = stack[-1]
            finished[current] = False
            before = next((other for other in pending if not finished.get(other)), None)
            if before is None:
                finished[current] = True
                frame.steps.append(stack.pop()[0])
            elif before in finished:
                raise ModelError(f"a loop in the frame '{frame.name}' needs its own result before it can start")
            else:
                stack.append((before, needs(before)))
