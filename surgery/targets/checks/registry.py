"""Where checks are kept, by name.

Each takes a node, and gives the end of a sentence that starts with the op's name, or None if all is well.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps

from ...ir import Node

Check = Callable[[Node], str | None]
Fault = Callable[[Node], object]

CHECKS: dict[str, Check] = {}
FINAL_CHECKS: set[str] = set()


def check(complaint: str, final: bool = False) -> Callable[[Fault], Fault]:
    """Let target files name the decorated function, which says whether a node has a fault.

    `complaint` describes the fault, as the end of a sentence that starts with the op's name.
    A `final` check looks at a node's neighbours, so it waits until the graph is finished.
    """

    def register(has_fault: Fault) -> Fault:
        @wraps(has_fault)
        def test(node: Node) -> str | None:
            try:
                return complaint if has_fault(node) else None
            except (IndexError, ValueError):
                return "lacks an operand, or has one of the wrong shape"

        CHECKS[has_fault.__name__] = test
        if final:
            FINAL_CHECKS.add(has_fault.__name__)
        return has_fault

    return register
