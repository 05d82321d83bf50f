"""The arena over time, as an SVG picture. Its words are outside it, so that it can stretch to any width."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape

from .terminal import plural, printable

_MOST_BARS = 200


def arena_chart(title: str, steps: Sequence[tuple[str, int]], top: int) -> str:
    """One bar for each operator, or for the largest of several. `top` is the bytes that the full height stands for."""
    peak = max(range(len(steps)), key=lambda at: steps[at][1])
    span = math.ceil(len(steps) / _MOST_BARS)
    bars = []
    for place, start in enumerate(range(0, len(steps), span)):
        op, count = max(steps[start : start + span], key=lambda step: step[1])
        height, kind = 95 * count / (top or 1), "peak" if start <= peak < start + span else ""
        bars.append(
            f'<rect class="{kind}" x="{place + 0.05}" y="{100 - height:.1f}" width="0.9" height="{height:.1f}">'
            f"<title>{escape(printable(op))}: {count:,} bytes</title></rect>"
        )
    caption = escape(
        printable(
            f"{title}{': the' if title else 'The'} bytes alive as each of {plural(len(steps), 'operator')} runs. "
            f"The peak is {steps[peak][1]:,}, at operator {peak + 1:,}, {steps[peak][0]}."
        )
    )
    return (
        f'<figure><svg class="chart" role="img" aria-label="{caption}" viewBox="0 0 {len(bars)} 100" '
        f'preserveAspectRatio="none">{"".join(bars)}</svg><figcaption>{caption}</figcaption></figure>'
    )
