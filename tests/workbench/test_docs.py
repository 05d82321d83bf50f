"""The examples in the docs run, and what the docs list is what the code has."""

import re
import runpy
import shlex
from dataclasses import fields

import pytest
from support.fixtures import FIXTURES, ROOT
from workbench.commands import surgery_command

import surgery
from surgery import plugins

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Python blocks, and the `surgery` lines of shell blocks."""
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    for language, text in blocks:
        if language == "python":
            yield language, text
        else:
            yield from ((language, line) for line in text.splitlines() if line.startswith("surgery "))


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugins, "_by_hand", [])
    names = {"__name__": "example"}
    for language, text in examples(page):
        if language == "python":
            exec(text, names)
            continue
        outcome = surgery_command(*shlex.split(text, comments=True)[1:])
        assert outcome.status == int("# exits with 1" in text), f"{text}\n{outcome.err}"
        assert not text.startswith("surgery fix") or "\nverified: " in outcome.out, f"{text}\n{outcome.out}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_page_of_passes_is_current():
    assert (ROOT / "docs" / "passes.md").read_text() == runpy.run_path(ROOT / "tools" / "pass_table.py")["page"]()


def test_every_limit_is_documented():
    text = (ROOT / "docs" / "commands.md").read_text()
    for limit in fields(surgery.Limits):
        assert f"| `--max-{limit.name.replace('_', '-')}` | {limit.default:,} |" in text


def test_the_readme_shows_what_is_printed(tmp_path, monkeypatch):
    """But for the figures, which depend on the runtime's release."""
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    monkeypatch.chdir(tmp_path)
    shown = re.findall(r"```sh\nsurgery (.*)\n```\n\n```text\n([^`]*)```", (ROOT / "README.md").read_text())
    assert len(shown) == 2
    for command, text in shown:
        printed = surgery_command(*shlex.split(command, comments=True)).out
        wanted, got = (re.sub(r"\d[\d.,e-]*", "0", part).splitlines() for part in (text, printed))
        assert set(wanted) <= set(got)
