"""Our reader of entry points finds what `importlib.metadata` does."""

import sys
import zipfile
from importlib import metadata

import pytest

from surgery.entry_points import declared

GROUPS = ("surgery.plugins", "surgery.passes")
MANY = """\
[console_scripts]
tool = other:main

[surgery.plugins]
# old = gone:PLUGIN
  spaced  =  some.module : PLUGIN [extra]
whole=some.module
[surgery.passes.not]
near = some.module:MISS
"""


def install(folder, record, text):
    (folder / record).mkdir(parents=True)
    (folder / record / "METADATA").write_text("Name: my-passes\nVersion: 1\n")
    (folder / record / "entry_points.txt").write_bytes(text.encode())
    return folder


def assert_as_the_library(*names):
    found = declared(GROUPS)
    assert found == {(entry.name, entry.value) for group in GROUPS for entry in metadata.entry_points(group=group)}
    assert {name for name, _ in found} == {"builtin", *names}


@pytest.fixture(autouse=True)
def only_folders(monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if not zipfile.is_zipfile(entry)])


@pytest.mark.parametrize("record", ["my_passes-1.dist-info", "my_passes.egg-info"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_every_spelling(tmp_path, monkeypatch, record, line_end):
    monkeypatch.syspath_prepend(install(tmp_path, record, MANY.replace("\n", line_end)))
    assert_as_the_library("spaced", "whole")


def test_the_first_of_two_copies_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install(tmp_path / "old", "My.Passes-1.dist-info", "[surgery.passes]\nold = a:B\n"))
    monkeypatch.syspath_prepend(install(tmp_path / "new", "my_passes-2.dist-info", "[surgery.passes]\nnew = a:B\n"))
    assert_as_the_library("new")


def test_a_package_in_an_archive(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("my_passes-1.dist-info/METADATA", "Name: my-passes\nVersion: 1\n")
        archive.writestr("my_passes-1.dist-info/entry_points.txt", "[surgery.passes]\nzipped = a:B\n")
    monkeypatch.syspath_prepend(tmp_path / "app.zip")
    assert_as_the_library("zipped")
