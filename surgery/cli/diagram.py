"""A few nodes as an SVG picture, in layers from top to bottom."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from ..jobs.blockers import display_op
from ..rewrite import Sketch
from .terminal import printable

_HEIGHT, _GAP, _LEVEL_GAP, _CHARACTER = 32, 8, 16, 6.7
_LONGEST_LABEL = 28
_WIDEST_LAYER = 3


def diagram(nodes: Sequence[Sketch], total: int, side: str) -> str:
    """`total` counts the nodes that were left out of `nodes` too. `side` is "before" or "after"."""
    if not nodes:
        return f'<span class="faint">{"removed" if side == "after" else "nothing"}</span>'
    layers = [layer[:_WIDEST_LAYER] for layer in _layers(nodes)]
    hidden = total - sum(map(len, layers))
    widths = [sum(_width(node) + _GAP for node in layer) - _GAP for layer in layers]
    width = max(*widths, 110 if hidden else 0) + 2
    height = len(layers) * (_HEIGHT + _LEVEL_GAP) - _LEVEL_GAP + 2 + (16 if hidden else 0)
    boxes, edges = [], []
    ports: dict[int, tuple[float, float]] = {}
    for level, layer in enumerate(layers):
        left, top = (width - widths[level]) / 2, 1 + level * (_HEIGHT + _LEVEL_GAP)
        for node in layer:
            middle = left + _width(node) / 2
            edges += [_edge(ports[value], (middle, top)) for value in dict.fromkeys(node.inputs) if value in ports]
            ports.update(dict.fromkeys(node.outputs, (middle, top + _HEIGHT)))
            boxes.append(_box(node, left, top))
            left += _width(node) + _GAP
    more = f'<text class="type" x="{width / 2:.0f}" y="{height - 3}">and {hidden:,} more</text>' if hidden else ""
    body = "".join([*edges, *boxes, more])
    return f'<svg class="{side}" role="img" aria-label="{side}" width="{width:.0f}" height="{height}">{body}</svg>'


def _layers(nodes: Sequence[Sketch]) -> list[list[Sketch]]:
    depths = [0] * len(nodes)
    for _ in nodes:  # a dozen nodes at most, in any order
        made_at = {value: depth for node, depth in zip(nodes, depths) for value in node.outputs}
        depths = [max((made_at[value] + 1 for value in node.inputs if value in made_at), default=0) for node in nodes]
    return [[node for node, depth in zip(nodes, depths) if depth == level] for level in sorted(set(depths))]


def _labels(node: Sketch) -> tuple[str, str]:
    op, type = (printable(text) for text in (display_op(node.op), node.type.partition(" ")[0]))
    return _shortened(op), _shortened(type)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _width(node: Sketch) -> float:
    op, type = _labels(node)
    return max(len(op), len(type) * 9 / 11) * _CHARACTER + 14


def _box(node: Sketch, left: float, top: float) -> str:
    (op, type), middle = _labels(node), left + _width(node) / 2
    return (
        f"<g><title>{escape(printable(node.name))}</title>"
        f'<rect x="{left:.0f}" y="{top}" width="{_width(node):.0f}" height="{_HEIGHT}" rx="4"/>'
        f'<text x="{middle:.0f}" y="{top + (14 if type else 20)}">{escape(op)}</text>'
        f'<text class="type" x="{middle:.0f}" y="{top + 26}">{escape(type)}</text></g>'
    )


def _edge(start: tuple[float, float], end: tuple[float, float]) -> str:
    bend = (start[1] + end[1]) / 2
    return f'<path d="M{start[0]:.0f} {start[1]}C{start[0]:.0f} {bend} {end[0]:.0f} {bend} {end[0]:.0f} {end[1]}"/>'
