"""Whatever `fix` refuses, `check` lists."""

import numpy as np
import pytest
from support.fixtures import model_path
from workbench.commands import surgery_command

import surgery
from surgery.targets import target_names
from surgery.testing import build_model, f32, one_op

MODELS = {
    "a custom op alone": lambda: one_op("custom.Mine", f32(1, 4), types=[f32(1, 4)]),
    "a custom op beside a repairable one": lambda: build_model(
        [f32(1, 4)], lambda b, x: b.op("tf.Erf", b.op("custom.Mine", x, types=[x.type]))
    ),
    "a TensorFlow op without a repair": lambda: one_op("tf.Cholesky", f32(3, 3), types=[f32(3, 3)]),
    "a size that depends on the data": lambda: build_model(
        [f32(6)], lambda b, x: b.op("tf.Where", b.op("tf.Greater", x, np.float32(0)))
    ),
    "state": lambda: surgery.load(model_path("stateful-lstm")),
}


@pytest.mark.parametrize("target", [*target_names(), "tflite-2.7"])
@pytest.mark.parametrize("name", MODELS)
def test_check_lists_what_fix_refuses(name, target):
    findings = surgery.check(MODELS[name](), target)
    unrepaired = {blocker.op for blocker in findings.blockers if not blocker.repair}
    try:
        surgery.fix(MODELS[name](), target=target, verify="off")
    except surgery.Refusal as refusal:
        assert unrepaired >= {blocker.op for blocker in refusal.blockers}
        assert not findings.is_repairable
    else:
        assert not unrepaired


def test_a_lone_custom_op_is_a_blocker_on_the_command_line(tmp_path):
    surgery.save(MODELS["a custom op alone"](), tmp_path / "custom.tflite")
    outcome = surgery_command("check", tmp_path / "custom.tflite", "--target", "tflite")
    assert outcome.status == 1
    assert "does not have the custom op Mine" in outcome.out
