"""The report is one page that stands alone, and names from the model are only text in it."""

import os
import re
import shutil
import subprocess

import pytest
from support.fixtures import model_path
from workbench.commands import surgery_command

import surgery
from surgery.testing import build_model, f32

HOSTILE = "</title></svg><script>document.title='ran'</script><img src=x>"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")


def report_of(model, folder, target):
    surgery_command("fix", model, "--target", target, "-o", folder / "out", "--report", folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture
def hostile_page(tmp_path):
    model = build_model([f32(2, 3)], lambda b, x: b.op("tfl.POW", x, 2.0))
    model.graph.outputs[0].node.name = model.graph.output_names[0] = HOSTILE
    surgery.save(model, tmp_path / "model.tflite")
    return report_of(tmp_path / "model.tflite", tmp_path, "tflite-micro")


def test_it_shows_blockers_repairs_counts_and_errors(tmp_path):
    page = report_of(model_path("facenet"), tmp_path, "tf-mobile")
    for part in ("Blockers before", "RefSwitch", "<h3>fold-bn</h3>", '<svg class="before"', "embeddings", "verified: "):
        assert part in page
    assert not re.search(r"https?:|src=|href=|url\(|@import", page)


def test_a_refusal_gets_a_report_too(tmp_path):
    page = report_of(model_path("deepspeech"), tmp_path, "tflite")
    assert "--outputs logits" in page.partition("Blockers after")[2]
    assert not (tmp_path / "out").exists()


def test_names_are_escaped(hostile_page):
    assert "&lt;script&gt;" in hostile_page
    assert "<script" not in hostile_page


@pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")
def test_a_browser_sees_the_names_as_text(hostile_page, tmp_path):
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium will not start as root with it
    command = [BROWSER, *flags.split(), *sandbox, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    shown = subprocess.run([*command, (tmp_path / "report.html").as_uri()], capture_output=True, text=True, timeout=120)
    assert "<title>surgery: model.tflite for tflite-micro</title>" in shown.stdout
    assert "<svg" in shown.stdout
    assert "<img" not in shown.stdout
