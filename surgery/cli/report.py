"""`--report`: one HTML page that needs nothing else. Every text from the model passes through `_text`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources

from ..errors import Blocker, Refusal, SurgeryError
from ..jobs.check import Findings
from ..jobs.results import Repaired
from ..rewrite import Change
from .diagram import diagram
from .memory import arena_rows
from .passes import catalogue
from .terminal import format_bytes, plural, printable, some_of
from .verify import headline, output_rows

_NOTE_TITLES = {"assumed": "Assumed", "inexact": "Not exact", "warning": "Warning"}


def render(name: str, findings: Findings | None, outcome: Repaired | SurgeryError) -> str:
    """`findings` are None if the job had no target. `outcome` is the repaired model, or why there is none."""
    title = _text(f"{name} for {findings.target}" if findings else name)
    before = findings.blockers if findings else None
    sections = _success(outcome, before) if isinstance(outcome, Repaired) else _failure(outcome, before)
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>surgery: {title}</title><style>\n{style}</style></head>\n"
        f"<body><h1>{title}</h1>\n" + "\n".join(sections) + "\n</body></html>\n"
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], kinds: Sequence[str], style: str = "") -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} class="{k}">{_text(c)}</{tag}>' for c, k in zip(cells, kinds)) + "</tr>"

    return f'<table class="{style}">{row("th", header) if header else ""}{"".join(row("td", r) for r in rows)}</table>'


def _blockers(title: str, blockers: Sequence[Blocker]) -> str:
    rows = [
        [b.op, some_of(b.nodes), b.reason + (f". Try: {b.advice}" if b.advice else ""), b.repair or "none"]
        for b in blockers
    ]
    listing = (
        _table(["Op", "Nodes", "Reason", "Repair"], rows, ["word", "faint", "", "word"]) if rows else "<p>None.</p>"
    )
    return f"<h2>{title}</h2>{listing}"


def _failure(error: SurgeryError, before: Sequence[Blocker] | None) -> Iterator[str]:
    remaining = error.blockers if isinstance(error, Refusal) else []
    yield f'<p class="banner bad">{_text(str(error).splitlines()[0] if remaining else str(error))}</p>'
    if before is not None:
        yield _blockers("Blockers before", before)
    if remaining:
        yield _blockers("Blockers after", remaining)
    if verdict := getattr(error, "verdict", None):
        yield _errors(output_rows(verdict))


def _success(result: Repaired, before: Sequence[Blocker] | None) -> Iterator[str]:
    is_verified = result.verdict is not None and result.verdict.status == "verified"
    yield f'<p class="banner {"good" if is_verified else "warn"}">{_text("".join(headline(result.verdict)))}</p>'
    figures = {
        "Size": f"{format_bytes(result.size_before)} → {format_bytes(result.size_after)}",
        "Arena": "".join(figures for _, figures in arena_rows(result.memory)).replace("->", "→"),
        "Nodes": f"{result.ops_before.total():,} → {result.ops_after.total():,}",
        "Blockers": "" if before is None else f"{len({blocker.op for blocker in before})} → 0",
    }
    yield '<div class="figures">' + "".join(f"<div>{k}<b>{v}</b></div>" for k, v in figures.items() if v) + "</div>"
    if result.notes:
        yield "<h2>Notes</h2>" + _table([], [[_NOTE_TITLES[n.kind], n.text] for n in result.notes], ["word", ""])
    if before is not None:
        yield _blockers("Blockers before", before) + _blockers("Blockers after", [])
    if result.verdict is not None and (rows := output_rows(result.verdict)):
        yield _errors(rows)
    summaries = {entry["name"]: entry["summary"] for entry in catalogue()}
    yield "<h2>Repairs</h2>" + ("" if result.repairs else "<p>None was needed.</p>")
    yield from (_repair(change, summaries.get(change.name, "")) for change in result.repairs)
    ops = sorted({*result.ops_before, *result.ops_after}, key=str.lower)
    counts = [
        [op, *(f"{side[op]:,}" if side[op] else "-" for side in (result.ops_before, result.ops_after))] for op in ops
    ]
    yield "<h2>Ops</h2>" + _table(["Op", "Before", "After"], counts, ["word", "number", "number"], "narrow")


def _errors(rows: Sequence[Sequence[str]]) -> str:
    return "<h2>Error per output</h2>" + _table(
        ["Output", "Error", "Allowed"], rows, ["", "number", "number"], "narrow"
    )


def _repair(change: Change, summary: str) -> str:
    examples = "".join(
        f'<div class="example">{diagram(e.before, e.removed, "before")}→{diagram(e.after, e.added, "after")}</div>'
        for e in change.examples
    )
    counts = f"{plural(change.removed.total(), 'node')} removed, {change.added.total():,} added."
    caption = f'<h3>{_text(change.name)}</h3><p>{_text(summary)} <span class="faint">{counts}</span></p>'
    return f'<section class="repair">{caption}<div class="examples">{examples}</div></section>'
