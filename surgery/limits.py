"""Bounds that turn a runaway job into a quick refusal."""

from __future__ import annotations

from dataclasses import dataclass, field

from .errors import Reason


@dataclass(frozen=True)
class Limits:
    """Each field has a command-line flag: `folded_bytes` is `--max-folded-bytes`."""

    folded_bytes: int = field(default=1 << 30, metadata={"help": "size of one constant that surgery spells out"})
    unrolled_nodes: int = field(default=200_000, metadata={"help": "nodes that one unrolled loop may become"})
    nesting_depth: int = field(default=48, metadata={"help": "depth of nested loops, branches and function calls"})
    unpacked_bytes: int = field(default=3 << 30, metadata={"help": "size of an archive once it is unpacked"})
    evaluation_steps: int = field(default=5_000_000, metadata={"help": "nodes that one verification run may evaluate"})

    def describe(self, name: str) -> Reason:
        """The end of a refusal: the limit, and the flag that raises it."""
        flag = f"--max-{name.replace('_', '-')}"
        return Reason(f"the limit is {getattr(self, name):,} (raise it with {flag})", flag)
