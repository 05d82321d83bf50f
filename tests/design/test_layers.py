"""Imports go one way, and the built-in passes use only what a plug-in may."""

import ast
import importlib
import re
import subprocess
import sys
import tomllib

import networkx as nx
import surgery_passes
from support.fixtures import ROOT

from surgery import ext

# Each may import those before it.
LAYERS = [
    "errors", "limits", "progress", "collector", "lazy", "entry_points", "plugins", "ir", "ops", "dialects", "formats",
    "runtimes", "targets", "rewrite", "verification", "jobs", "api", "ext", "testing", "cli", "__main__", "__init__",
]  # fmt: skip


def modules(folder, package):
    for path in sorted((ROOT / folder).rglob("*.py")):
        yield ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]), ast.parse(path.read_text())


MODULES = dict([*modules("surgery", "surgery"), *modules("passes", "surgery_passes")])


def imports(module, statements):
    """The modules of this project that some statements import."""
    for node in statements:
        if isinstance(node, ast.ImportFrom):
            parts = [*(module.split(".")[: -node.level] if node.level else []), *filter(None, [node.module])]
            choices = [[".".join([*parts, alias.name]), ".".join(parts)] for alias in node.names]
        else:
            choices = [[alias.name] for alias in node.names] if isinstance(node, ast.Import) else []
        for names in choices:
            yield from [found for name in names for found in (name, f"{name}.__init__") if found in MODULES][:1]


def imported_anywhere(package):
    return [(a, b) for a, tree in MODULES.items() if a.startswith(f"{package}.") for b in imports(a, ast.walk(tree))]


def test_no_layer_imports_a_later_one():
    def layer(module):
        return LAYERS.index(module.split(".")[1])

    assert [
        (a, b) for a, b in imported_anywhere("surgery") if not b.startswith("surgery.") or layer(b) > layer(a)
    ] == []


def test_no_module_imports_itself_in_a_circle():
    edges = [(module, other) for module, tree in MODULES.items() for other in imports(module, tree.body)]
    assert list(nx.simple_cycles(nx.DiGraph(edges))) == []


def test_the_passes_import_only_the_extension_api():
    assert {b for _, b in imported_anywhere("surgery_passes") if b.startswith("surgery.")} == {"surgery.ext.__init__"}


def test_the_extension_api_offers_just_what_it_lists():
    assert {name for name in vars(ext) if not name.startswith("_")} == set(ext.__all__)


def test_an_adapter_imports_nothing_of_surgery():
    assert imported_anywhere("surgery.runtimes.adapters") == []


def test_every_priority_has_a_name():
    assert [
        path.name for path in (ROOT / "passes").rglob("*.py") if re.search(r"priority=-?\d", path.read_text())
    ] == []


def test_the_order_names_every_module_that_defines_a_pass():
    names = [name for name in MODULES if name.startswith("surgery_passes.") and not name.endswith("__init__")]
    assert set(ext.passes_in(*map(importlib.import_module, names))) == set(surgery_passes.PASSES)


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {name.removesuffix(".__init__") for name in MODULES if name.endswith(".__init__")}


def test_any_op_is_found_first_thing_in_a_new_process():
    for op in ("while", "onnx.com.microsoft.Gelu"):
        code = f"from surgery.ir import find_spec; assert find_spec({op!r})"
        assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_command_line_loads_numpy_only_after_it_has_set_the_threads():
    code = "import sys, surgery.cli; assert 'numpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_plain_repair_does_not_wait_for_networkx_to_load():
    model = ROOT / "fixtures" / "facenet" / "model.pb"
    job = f"surgery.fix({str(model)!r}, target='tflite', verify='off')"
    code = f"import sys, surgery; {job}; assert 'networkx' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
