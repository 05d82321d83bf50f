"""A plug-in adds an op, a rule, a pass, a check, a target, a runtime and a reader, with `surgery.ext` alone."""

import json
import subprocess
import sys

import pytest

import surgery
from surgery.ext import FusesActivation, Layer, Quirk, Reason
from surgery.targets import load_target
from surgery.testing import f32, one_op, weights

PLUGIN = '''
import json
from pathlib import Path

import numpy as np

from surgery.ext import (
    Model, Phase, Reader, Runtime, TargetFile, Type, build_graph, composite, formula, graph_pass, target_check,
)

HERE = Path(__file__).parent


@composite("custom.Cube", "x")
def cube(node, b):
    return b.op("tf.Mul", node.inputs[0], b.op("tf.Square", node.inputs[0]))


@formula("square-by-pow", "tf.Square", priority=-50)
def square_by_pow(x):
    """Square by a power."""
    return x.op("Pow", 2)


@graph_pass("count-nodes", Phase.FINISH)
def count_nodes(model, context):
    context.warn(f"{model.graph.node_count} nodes")


@target_check("takes at most three columns")
def three_columns(node):
    return node.output.shape[-1] > 3


def read_list(data, path, limits):
    ops = json.loads(bytes(data))["ops"]

    def body(b, x):
        for op in ops:
            x = b.op(op, x)
        return x

    return Model("list", [build_graph({"x": Type("float32", (1, 3))}, body)])


reader = Reader(name="list", recognizes=lambda data: data[:7] == b\'{"ops":\', read=read_list)
runtime = Runtime(name="board", title="The board", format="tflite", adapter=f"{HERE / 'adapter.py'}:Board")
target = TargetFile(HERE / "my-board.toml")
'''
ADAPTER = """
from ai_edge_litert.interpreter import Interpreter


class Board:
    def __init__(self, model):
        self.interpreter = Interpreter(model_content=model.read())
        self.interpreter.allocate_tensors()

    def run(self, inputs, call):
        self.interpreter.set_tensor(self.interpreter.get_input_details()[0]["index"], inputs[0])
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(port["index"]) for port in self.interpreter.get_output_details()]
"""
TARGET = 'extends = "tflite"\nruntime = "board"\nops = "MUL POW"\nlimits.MUL.checks = "three_columns"\n'


@pytest.fixture
def extended(tmp_path):
    for name, text in {"plugin.py": PLUGIN, "adapter.py": ADAPTER, "my-board.toml": TARGET}.items():
        (tmp_path / name).write_text(text)

    def command(*words):
        line = [sys.executable, "-m", "surgery", *words, "--plugin", "plugin.py", "--json"]
        return json.loads(subprocess.run(line, cwd=tmp_path, capture_output=True).stdout)

    return command


def test_a_file_of_a_new_kind_is_repaired_and_verified_in_a_new_runtime(extended, tmp_path):
    (tmp_path / "model.list").write_text('{"ops": ["custom.Cube"]}')
    result = extended("fix", "model.list", "--target", "my-board")
    assert result["ops_after"] == {"POW": 1, "MUL": 1}
    assert (result["output"], result["verification"]["status"]) == ("model.fixed.tflite", "verified")
    assert result["verification"]["runtimes"] == ["the NumPy evaluator", "The board"]
    assert {"kind": "warning", "text": "4 nodes"} in result["notes"]


def test_a_new_check_is_a_blocker(extended, tmp_path):
    surgery.save(one_op("tfl.MUL", f32(1, 5), f32(1, 5)), tmp_path / "wide.tflite")
    reasons = [blocker["reason"] for blocker in extended("check", "wide.tflite", "--target", "my-board")["blockers"]]
    assert "in my-board, MUL takes at most three columns" in reasons[0]


def test_a_reader_that_trips_blames_the_file(extended, tmp_path):
    (tmp_path / "half.list").write_text('{"ops": [')
    assert "half.list cannot be read as list" in extended("inspect", "half.list")["error"]


def test_a_broken_plug_in_is_named(extended, tmp_path):
    (tmp_path / "plugin.py").write_text("import nothing_of_this_name")
    assert "the plug-in 'plugin.py' cannot be loaded" in extended("passes")["error"]


@pytest.mark.parametrize(
    ("text", "quirks"),
    [
        ('extends = "tflite-micro"', load_target("tflite-micro").quirks),
        ('extends = "tflite"\nruntime = "tflite-micro"', load_target("tflite-micro").quirks),
        ('extends = "tflite"\nquirks = "scarce_ram"', {Quirk.SCARCE_RAM}),
        ('extends = "tflite-micro"\nquirks = ""', set()),
    ],
)
def test_a_target_has_its_own_quirks_or_its_runtimes(text, quirks, tmp_path):
    (tmp_path / "mine.toml").write_text(text)
    assert load_target(tmp_path / "mine.toml").quirks == quirks


def test_a_node_tells_its_traits():
    product = one_op("tf.MatMul", f32(1, 3), weights(4, 3), transpose_b=True).graph.outputs[0].node
    assert product.trait(Layer) == Layer(channel_axes=(0,))
    assert product.trait(FusesActivation) is None
    assert one_op("tfl.LOGISTIC", f32(2)).graph.outputs[0].node.hub_op == "tf.Sigmoid"


def test_a_reason_keeps_its_flag_on_the_way_to_the_user():
    with pytest.raises(surgery.Refusal) as caught:
        surgery.fix(one_op("tf.Unpack", f32(None, None, None), axis=1, num=3), target="opencv")
    reasons = [blocker.reason for blocker in caught.value.blockers]
    assert [Reason(reason).flag for reason in reasons] == ["--shape"]
    assert caught.value.blockers[0].advice is None
