"""The user's own targets: .toml files, resolver source and ops_to_register.h."""

import re
from pathlib import Path

import pytest

from surgery.errors import UsageError
from surgery.targets import accepted_ops, load_target, resolver_method
from surgery.testing import f32, one_op

SKETCH = """
const char* url = "http://example.com"; static tflite::MicroMutableOpResolver<4> ops;
void setup() {
  ops.AddConv2D(); TF_LITE_ENSURE_STATUS(ops . AddFullyConnected(tflite::Register_FULLY_CONNECTED_INT8()));
  pointer->AddCustom("Mine", &registration);
  // ops.AddWhile();
  /* ops.AddSplit();
     ops.AddPack(); */
#if 0
  ops.AddTanh();
#else
  ops.AddLogistic();
#endif
  Serial.println("call ops.AddMul() first"); menu.AddItem(3);
}
"""


@pytest.fixture
def target_from(tmp_path):
    def load(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load_target(tmp_path / name)

    return load


def op_names(target):
    return [name for name, _, _ in accepted_ops(target)]


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_resolver_source(target_from, encoding, line_end):
    target = target_from("sketch.ino", SKETCH.replace("\n", line_end), encoding)
    assert op_names(target) == ["CONV_2D", "FULLY_CONNECTED", "LOGISTIC", "Mine"]
    assert target.static_shapes and not target.has("state.read")


def test_resolver_methods():
    ops = [
        "tfl.L2_POOL_2D",
        "tfl.BATCH_MATMUL",
        "tfl.RELU6",
        "tfl.SELECT_V2",
        "tfl.GATHER_ND",
        "while",
        "custom.SignalPCAN",
    ]
    methods = ["AddL2Pool2D", "AddBatchMatMul", "AddRelu6", "AddSelectV2", "AddGatherNd", "AddWhile", "AddPCAN"]
    assert [resolver_method(op) for op in ops] == methods
    assert all(map(resolver_method, load_target("tflite-micro").definition.ops))


@pytest.mark.parametrize("test", ['isequal(op, "{}")', 'strcmp(op, "{}") == 0'])
def test_header(target_from, test):
    ops = ["AddV2", "Identity", "Merge", "Switch"]
    target = target_from("ops_to_register.h", "return false\n" + "".join(f" || {test.format(op)}\n" for op in ops))
    assert op_names(target) == ops
    assert (target.has("tf.Add"), target.has("if"), target.has("while")) == (True, True, False)


def test_the_manuals_example(target_from):
    manual = (Path(__file__).parents[2] / "docs/targets.md").read_text(encoding="utf-8")
    target = target_from("board.toml", re.search(r"```toml\n(.*?)```", manual, re.S)[1])
    assert (target.has("while"), target.has("custom.MyFilter"), target.has("tfl.ADD")) == (False, True, True)
    assert "at most 3" in target.objection(one_op("tfl.MUL", f32(1, 1, 2, 2), 2.0).graph.outputs[0].node)


def test_a_file_extends_another(target_from):
    target_from("base.toml", 'extends = "tflite"\nops = ["ADD", "MUL"]')
    assert op_names(target_from("mine.toml", 'extends = "base.toml"\nremove = "MUL"\nadd = "RELU"')) == ["ADD", "RELU"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.toml", 'extend = "tflite"', "Did you mean 'extends'"),
        ("t.toml", 'extends = "tflite-mikro"', "Did you mean 'tflite-micro'"),
        ("t.toml", 'extends = "t.toml"', "extends itself"),
        ("t.toml", 'extends = "tflite"\nremove = ["conv2d"]', "Did you mean 'CONV_2D'"),
        ("t.toml", 'extends = "tflite"\nrelease = 2.10', "in quotes"),
        ("t.toml", 'extends = "tflite"\nlimits.ADD.types = "flaot32"', "Did you mean 'float32'"),
        ("t.toml", 'extends = "tflite"\nlimits.MEAN.attributes.keepdims = [true]', "Did you mean 'keep_dims'"),
        ("t.toml", "format_version = 2\nnew_key = 1", "Upgrade surgery"),
        ("t.toml", "ops = [", "not valid TOML"),
        ("t.toml", "", "needs 'extends'"),
        ("t.ino", "resolver.AddConv2d();", "Did you mean 'AddConv2D'"),
        ("t.ino", "tflite::MicroMutableOpResolver<2> resolver;", "Give the file that has them"),
        ("t.cc", "int main() {}", "not a target"),
    ],
)
def test_mistakes_are_named(target_from, name, text, message):
    with pytest.raises(UsageError, match=message):
        target_from(name, text)
