"""Lets a detector's boxes come in any order where their scores are equal."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import SurgeryError
from ..ir import Array, Model, Node
from ..ops.traits import Suppresses
from ..runtimes import Evaluator
from .measure import gaps_between
from .pairing import Entry
from .runners import Evaluated, Outputs, Side, Trial
from .subject import Subject, called_graphs

_EQUAL = 2e-6  # the share by which two computations of one score may differ
_WIDEST_ROW = 16  # numbers in a row that holds a box, its score and its class


class _Column(NamedTuple):
    """Scores as a matrix, with a row for each picture. They are the output `place`, or one `field` of its last axis."""

    shape: tuple[int, int]
    place: int
    field: int | None = None

    def of(self, outputs: Sequence[Array]) -> Array:
        array = outputs[self.place]
        return (array if self.field is None else array[..., self.field]).reshape(self.shape)


class _Watcher(Evaluator):
    """Keeps, for each run, the scores of the boxes that each suppression picked."""

    picked: list[list[Array]]

    def run(self, inputs: Sequence[Array | None], graph: int = 0) -> list[Array]:
        self.picked.append([])
        return super().run(inputs, graph)

    def kernel(self, node: Node) -> Callable[[Sequence[Any]], Sequence[Any]]:
        call, trait = super().kernel(node), node.trait(Suppresses)

        def watched(operands: Sequence[Any]) -> Sequence[Any]:
            results = call(operands)
            self.picked[-1] += [trait.scores(operands, results)] if trait else []
            return results

        return watched


def with_ties_in_order(side: Side, trial: Trial, wanted: Outputs, others: Sequence[Outputs]) -> list[Outputs]:
    """`others`, each with its tied detections in the order of `wanted`, which `side` gave. A run that stays is kept.

    One permutation is applied to every output of the detector, so a box cannot change its class or its score.
    """
    ordered = [list(outputs) for outputs in others]
    if not any(node.trait(Suppresses) for node in side.subject.nodes):
        return ordered
    runner, watcher = Evaluated(side), _Watcher(side.subject.model, side.limits, side.pinned)
    runner.evaluator, watcher.picked = watcher, []
    try:
        evaluated = runner.outcome(trial)
    except SurgeryError:
        return ordered
    for number, own in enumerate(evaluated if isinstance(evaluated, list) else ()):
        places, want = _after_suppression(side.entries[trial.runs[number].entry], side.subject.model), wanted[number]
        scores = _scores(own, want, places, watcher.picked[number]) if _are_alike(own, want) else []
        for outputs in ordered:
            if scores and _are_alike(outputs[number], want):
                outputs[number] = _reordered(want, outputs[number], places, scores)
    return ordered


def _are_alike(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return [array.shape for array in first] == [array.shape for array in second]


def _after_suppression(entry: Entry, model: Model) -> list[int]:
    """The outputs that a suppression leads to."""

    def suppresses(node: Node) -> bool:
        inner = Subject(Model(model.format, called_graphs(node, model), functions=model.functions)).nodes
        return any(member.trait(Suppresses) for member in (node, *inner))

    graph, sources = entry.graph, set(filter(suppresses, entry.graph.nodes))
    return [at for at, pick in enumerate(entry.picks) if sources & graph.ancestors([graph.outputs[pick].node])]


def _scores(own: Sequence[Array], want: Sequence[Array], places: Sequence[int], picked: Sequence[Array]) -> list[Array]:
    """Each matrix that may be the detections' scores. `own` are the outputs of the run in which those were `picked`.

    A column of classes may look like one of scores. That does no harm, since rows must tie in all of them.
    """
    known = np.concatenate([np.empty(0), *(scores.reshape(-1) for scores in picked)])
    found = [column for at in places for column in _columns(own[at], at) if _are_scores(column.of(own), known)]
    if found:
        alike = [column for column in found if column.shape == found[0].shape]
        return [np.where(np.isin(column.of(own), known), column.of(want), 0) for column in alike]
    # Without scores among the outputs, rows can be told only where they are those of one suppression.
    return [picked[0].reshape(-1, picked[0].shape[-1])] if len(picked) == 1 and picked[0].size else []


def _columns(array: Array, place: int) -> Iterator[_Column]:
    sizes = [size for size in array.shape if size != 1]
    if array.dtype.kind != "f" or not (sizes and array.size):
        return
    if len(sizes) <= 2:
        yield _Column((array.size // sizes[-1], sizes[-1]), place)
    if len(sizes) in (2, 3) and 1 < array.shape[-1] <= _WIDEST_ROW:
        yield from (_Column((math.prod(sizes[:-2]), sizes[-2]), place, field) for field in range(sizes[-1]))


def _are_scores(matrix: Array, known: Array) -> bool:
    """Scores fall from the best, occur no more often than they were picked, and end in padding of one value."""
    is_known = np.isin(matrix, known) & (matrix != 0)
    if not is_known.any() or matrix.max() != known.max() or (np.diff(matrix) > 0).any():
        return False
    return Counter(matrix[is_known].tolist()) <= Counter(known.tolist()) and np.unique(matrix[~is_known]).size <= 1


def _reordered(want: list[Array], got: list[Array], places: Sequence[int], scores: Sequence[Array]) -> list[Array]:
    shape = scores[0].shape
    leading = [size for size in shape if size != 1]
    lists = [at for at in places if [size for size in want[at].shape if size != 1][: len(leading)] == leading]
    lists = [at for at in lists if want[at].size and want[at].dtype.kind in "biuf"]
    wanted, rows = ([arrays[at].reshape(*shape, -1) for at in lists] for arrays in (want, got))
    order = np.tile(np.arange(shape[1]), (shape[0], 1))
    for picture in range(shape[0] if lists else 0):
        for tie in _ties(np.stack([matrix[picture] for matrix in scores], 1)):
            order[picture, tie] = tie[_matching([x[picture, tie] for x in wanted], [x[picture, tie] for x in rows])]
    if (order == np.arange(shape[1])).all():
        return got
    moved = {at: np.take_along_axis(x, order[..., None], 1).reshape(got[at].shape) for at, x in zip(lists, rows)}
    return [moved.get(at, array) for at, array in enumerate(got)]


def _ties(scores: Array) -> Iterator[Array]:
    """The runs of neighbouring rows whose scores equal those of the run's first. Zeros are padding, and stay."""
    start = 0
    for row in range(1, len(scores) + 1):
        if row == len(scores) or (np.abs(scores[row] - scores[start]) > _EQUAL * np.abs(scores[start])).any():
            if row - start > 1 and scores[start].any():
                yield np.arange(start, row)
            start = row


def _matching(wanted: Sequence[Array], rows: Sequence[Array]) -> list[int]:
    """For each wanted row, the nearest of the rows that are still free. Each output counts on its own scale."""
    scales = [float(np.abs(np.nan_to_num(x.astype(np.float64))).max()) or 1 for x in wanted]
    free, order = list(range(len(rows[0]))), []
    for row in range(len(free)):
        gaps = [gaps_between(want[row], got[free]).max(1) / scale for want, got, scale in zip(wanted, rows, scales)]
        order.append(free.pop(int(np.argmin(np.max(gaps, 0)))))
    return order
