"""What `fix`, `check` and `verify` say for `litert-gpu`."""

import numpy as np
import pytest
from decompose.repairing import repair
from gpu.forms import IMAGE, WRONG, graph, op
from support import run_in
from support.fixtures import assert_as_recorded, model_path

import surgery
from surgery import formats
from surgery.errors import Refusal
from surgery.runtimes import RuntimeFailure
from surgery.testing import f32, i64, weights

ZEROS = [np.zeros(IMAGE.shape, np.float32)]


def file_of(model):
    return b"".join(formats.serialize(repair(model, "tflite").context.model, "tflite"))


@pytest.mark.parametrize("name", ["gpu-shared-heads", "gpu-taken-and-wrong", "gpu-float16-mask", "esp32-lstm"])
def test_a_fixture_gives_its_recorded_outputs(device, name):
    result = surgery.fix(model_path(name), target="litert-gpu", verify="off")
    assert_as_recorded("litert-gpu", result.to_bytes(), name)


def test_an_unrolled_loop_shares_its_weights():
    result = surgery.fix(model_path("esp32-lstm"), target="litert-gpu", verify="off")
    stored = {node.output.const.tobytes() for node in result.model.walk() if node.op == "const"}
    assert sum(map(len, stored)) < result.size_before
    assert result.size_after < result.size_before + 200 * result.ops_after.total()


def test_fix_runs_the_accelerator_in_both_precisions(device):
    verdict = surgery.fix(file_of(WRONG["padding before a max pool"]), target="litert-gpu").verdict
    assert (verdict.status, verdict.target_ran, verdict.warnings) == ("verified", True, [])
    assert 0 < verdict.float16.error < 0.002
    assert not verdict.float16.simulated


def test_an_op_that_stays_on_the_cpu_is_named(device):
    with pytest.raises(RuntimeFailure, match="some ops stay on the CPU: L2_NORMALIZATION: Operation is not supported"):
        run_in("litert-gpu", op("L2_NORMALIZATION", IMAGE), ZEROS)


def test_an_error_that_reaches_only_the_log_counts(device):
    with pytest.raises(RuntimeFailure, match="Validation error"):
        run_in("litert-gpu", WRONG["maxout"], ZEROS)


def test_check_gives_the_share_of_ops():
    def body(b, x):
        for name in ("ABS", "TANH", "L2_NORMALIZATION", "NEG", "EXP", "SIN", "LOG_SOFTMAX", "COS"):
            x = b.op(f"tfl.{name}", x)
        return x

    findings = surgery.check(file_of(graph(body)), "litert-gpu")
    assert findings.as_dict()["share"] == {"taken": 6, "total": 8, "delegated": 3}
    assert findings.is_repairable


def unbounded_loop(b, x):
    def is_small(b, y):
        return b.op("tf.Less", b.op("tf.Sum", y, [0, 1]), 9.0)

    return b.op("tf.Abs", b.loop([b.op("tf.Tanh", x)], is_small, lambda b, y: b.op("tf.Add", y, 1.0))[0])


def cut(flag, name):
    return f"{flag} {name}", {flag.removeprefix("--"): [name]}


def retyped(name):
    return f"--port-type {name}=int32", {"port_types": {name: "int32"}}


@pytest.mark.parametrize(
    ("model", "advice", "flags"),
    [
        (graph(lambda b, x: b.op("tf.ArgMax", x, 3)), *retyped("output_0")),
        (graph(lambda b, x: b.op("tf.GatherV2", weights(9, 4), x, 0), i64(1, 4)), *retyped("input_0")),
        (graph(lambda b, x: b.reshape(b.op("tf.Tanh", x), [1, 2, 2, 4, 4])), *cut("--outputs", "Tanh_0")),
        (graph(lambda b, x: b.op("tf.Tanh", b.op("tf.Sum", x, [1])), f32(1, 2, 3, 4, 5)), *cut("--inputs", "Sum_1")),
        (graph(unbounded_loop, f32(1, 4)), *cut("--outputs", "Tanh_0")),
    ],
)
def test_a_refusal_gives_the_flag_that_does_it(model, advice, flags):
    with pytest.raises(Refusal, match=advice):
        surgery.fix(file_of(model), target="litert-gpu", verify="off")
    assert surgery.fix(file_of(model), target="litert-gpu", verify="off", **flags).ops_after
