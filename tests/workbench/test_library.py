"""The library's promises, and passes of the user's own."""

import pytest
from support.fixtures import model_path

import surgery
from surgery import Phase, graph_pass, plugins, rule
from surgery.ir import format_graph
from surgery.testing import build_model, f32, one_op


def test_nothing_is_printed_and_the_argument_is_unchanged(capfd):
    model = surgery.load(model_path("esp32-lstm"))
    before = format_graph(model.graph)
    surgery.check(model, "tflite-micro")
    assert surgery.verify(model, surgery.fix(model, target="tflite-micro")).status == "verified"
    assert format_graph(model.graph) == before
    assert capfd.readouterr() == ("", "")


def test_a_graph_def_goes_in_and_comes_out():
    from tensorflow.core.framework.graph_pb2 import GraphDef

    given = GraphDef.FromString(model_path("facenet").read_bytes())
    ops = {node.op for node in surgery.fix(given, verify="off").to_graph_def().node}
    assert "Conv2D" in ops
    assert "Switch" not in ops


def test_save_does_not_convert(tmp_path):
    with pytest.raises(surgery.UsageError, match="call fix"):
        surgery.save(model_path("facenet"), tmp_path / "face.tflite")


def test_a_wrong_rule_is_caught_and_named(tmp_path):
    @rule("swap-operands", "tf.Sub")
    def swap(node, b):
        return b.op("tf.Sub", *node.inputs[::-1])

    model = build_model([f32(4), f32(4)], lambda b, x, y: b.op("tf.Tanh", b.op("tf.Sub", x, y)))
    with pytest.raises(surgery.VerificationError, match=r"first tensor that differs is 'Sub.*caused it: swap-operands"):
        surgery.fix(model, tmp_path / "out.tflite", passes=[swap])
    assert list(tmp_path.iterdir()) == []


def test_a_rule_that_changes_the_shape_is_not_applied():
    @rule("shrink", "tf.Tanh")
    def shrink(node, b):
        return b.op("tf.Sum", node.inputs[0], [0])

    result = surgery.fix(one_op("tf.Tanh", f32(4)), passes=[shrink])
    assert result.ops_after == {"Tanh": 1}
    assert any("shrink would turn a result" in note.text for note in result.notes)


def test_a_rule_may_name_a_builtin():
    @rule("negate-by-subtracting", "tfl.NEG")
    def negate(node, b):
        return b.op("tf.Sub", 0.0, node.inputs[0])

    assert surgery.fix(one_op("tfl.NEG", f32(4)), passes=[negate]).ops_after == {"SUB": 1}


def test_a_crash_names_the_pass():
    @graph_pass("clumsy", Phase.FUSE)
    def clumsy(model, context):
        raise KeyError("oops")

    with pytest.raises(surgery.PassError, match="clumsy"):
        surgery.fix(one_op("tf.Tanh", f32(4)), passes=[clumsy])


def test_a_plug_in_is_found_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_passes.py").write_text(
        "from surgery import rule\n"
        "@rule('my-twice', 'custom.Twice')\n"
        "def twice(node, b):\n"
        "    return b.op('tf.Add', *node.inputs * 2)\n"
        "PASSES = [twice]\n"
    )
    record = tmp_path / "my_passes-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: my-passes\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[surgery.passes]\nmine = my_passes:PASSES\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins._by_entry_point.cache_clear()
    try:
        (blocker,) = surgery.check(one_op("custom.Twice", f32(4), types=[f32(4)]), "tflite").blockers
    finally:
        plugins._by_entry_point.cache_clear()
    assert (blocker.op, blocker.repair) == ("Twice", "my-twice")


def test_a_huge_tensor_is_not_handed_to_a_runtime():
    def huge(b, x):
        return b.op("tf.Sum", b.op("tf.Tanh", b.op("tf.Tile", x, [100_000, 100_000])), [0, 1])

    verdict = surgery.fix(build_model([f32(1, 2)], huge), target="tflite").verdict
    assert verdict.status == "not verified"
    assert "--max-folded-bytes" in verdict.reason
