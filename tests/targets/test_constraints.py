"""Each word of a target file's vocabulary, on both sides of its boundary."""

import numpy as np
import pytest

from surgery.ir import Type
from surgery.targets import load_target
from surgery.testing import f32, i8, i32, one_op, u8

ADD, ANY_RANK = ("tfl.ADD", f32(2, 3), f32(3)), Type("float32", None)
INDICES = np.int32([0])


def quantized_add(type):
    return one_op("tfl.ADD", type, type, types=[type])


@pytest.fixture
def objection(tmp_path):
    def ask(text, model):
        path = tmp_path / "toy.toml"
        path.write_text(f'format = "tflite"\nops = "ADD GATHER CONCATENATION CAST"\n{text}')
        return load_target(path).objection(model.graph.outputs[0].node, final=True) or ""

    return ask


@pytest.mark.parametrize(
    ("limit", "taken", "refused", "words"),
    [
        ('types = "float32"', one_op(*ADD), one_op("tfl.ADD", i32(3), i32(3)), "takes float32, not int32"),
        ('types = "qint8"', quantized_add(i8(3, scale=1)), quantized_add(i8(3)), "not unquantized int8"),
        ('types = "int8"', quantized_add(i8(3, scale=1)), one_op(*ADD), "not float32"),
        ('result_types = "float32"', one_op(*ADD), one_op("tfl.ADD", i32(3), i32(3)), "gives float32, not int32"),
        ('operand_types.1 = "float32"\noperand_types.2 = "bool"', one_op(*ADD), quantized_add(i8(3)), "not int8"),
        ("min_rank = 2", one_op(*ADD), one_op("tfl.ADD", f32(3), f32(3)), "at least 2, not 1"),
        ("min_rank = 2", one_op("tfl.ADD", ANY_RANK, ANY_RANK), one_op("tfl.ADD", f32(), f32()), "not 0"),
        ("max_rank = 2", one_op(*ADD), one_op("tfl.ADD", f32(3), f32(1, 1, 3)), "at most 2, not 3"),
        ("max_rank = 2", one_op("tfl.ADD", ANY_RANK, f32()), one_op("tfl.ADD", ANY_RANK, f32(1, 1, 3)), "not 3"),
        ("constant = [1, 2]", one_op("tfl.GATHER", f32(3), INDICES), one_op("tfl.GATHER", f32(3), i32(1)), "constant"),
        (
            "max_inputs = 2",
            one_op("tfl.CONCATENATION", *[f32(3)] * 2, axis=0),
            one_op("tfl.CONCATENATION", *[f32(3)] * 3, axis=0),
            "at most 2 inputs, not 3",
        ),
        (
            'attributes.fused_activation_function = ["RELU"]',
            one_op(*ADD, fused_activation_function="RELU"),
            one_op(*ADD, fused_activation_function="RELU6"),
            "= RELU6",
        ),
        ("max_version = 1", one_op(*ADD), quantized_add(i8(3, scale=1)), "up to version 1, and this one has version 2"),
    ],
)
def test_a_limit(objection, limit, taken, refused, words):
    assert objection(f'[limits."*"]\n{limit}', taken) == ""
    assert words in objection(f'[limits."*"]\n{limit}', refused)


def test_fixed_sizes_and_scalars(objection):
    assert objection("static_shapes = true\nscalars = false", one_op(*ADD)) == ""
    for type in (f32(None, 3), ANY_RANK):
        assert objection("", one_op("tfl.ADD", type, 1.0)) == ""
        assert "needs fixed sizes" in objection("static_shapes = true", one_op("tfl.ADD", type, 1.0))
    assert objection("scalars = false", one_op("tfl.ADD", f32(), f32()))


def test_why_an_op_is_absent(objection):
    assert "has no MUL" in objection("", one_op("tfl.MUL", f32(3), f32(3)))
    assert "has no ADD" in objection('remove = "ADD"', one_op(*ADD))
    assert "has no builtin for Erf" in objection("", one_op("tf.Erf", f32(3)))
    assert "custom op Mine" in objection("", one_op("custom.Mine", f32(3), types=[f32(3)], options=b""))
    flex = one_op("tf.Erf", f32(3))
    flex.graph.outputs[0].node.source = ("FlexErf", "erf")
    assert "no TensorFlow (Flex) ops" in objection("", flex)


def test_a_quantized_type_is_not_any_quantized_type(objection):
    assert "not uint8" in objection('[limits.ADD]\ntypes = "qint8"', quantized_add(u8(3, scale=1)))


def test_an_operand_is_called_by_its_name(objection):
    gather = one_op("tfl.GATHER", f32(3), i32(1))
    name = gather.graph.outputs[0].node.spec.operands[1].name
    assert objection("[limits.GATHER]\nconstant = [1]", gather).endswith(f"needs a constant for its {name}")


def test_a_wildcard_and_an_op_to_avoid(tmp_path):
    (tmp_path / "toy.toml").write_text('format = "pb"\nops = "tf.*"\nremove = "Erf"\navoid = "Cos"')
    target = load_target(tmp_path / "toy.toml")
    erf, cos, sin = (one_op(op, f32(3)).graph.outputs[0].node for op in ("tf.Erf", "tf.Cos", "tf.Sin"))
    assert target.objection(erf).endswith("has no Erf") and target.objection(sin) is None
    assert target.avoids(cos) and not target.avoids(sin)
