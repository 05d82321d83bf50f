"""The ends of detectors, on inputs that give detections."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support import assert_close, evaluate, run_in

import surgery
from surgery.testing import f32, i32, one_op

RANDOM = np.random.default_rng(0)
CORNERS = RANDOM.uniform(0, 0.6, (30, 2))
BOXES = np.hstack([CORNERS, CORNERS + RANDOM.uniform(0.2, 0.6, (30, 2))]).astype(np.float32)
BOXES[:3, 2] = BOXES[:3, 0]  # of no area, which LiteRT's own op would pick over and over
SCORES = RANDOM.uniform(0, 1, (30, 3)).astype(np.float32)
SCORES[:3] += 1
RUNTIMES = {"tflite": "litert", "tflite-2.7": "tflite-2.7", "onnx": "onnxruntime", "tf-mobile": "tensorflow-1.5"}
every_target = pytest.mark.parametrize("target", RUNTIMES)


def assert_converts(model, runtime, target, inputs):
    result = surgery.fix(model, target=target, verify="off")
    got = run_in(
        RUNTIMES[target], result.to_bytes(), inputs, model.graph.output_names if target == "tf-mobile" else None
    )
    assert_close(got, run_in(runtime, model, inputs), 1e-5)


@every_target
@pytest.mark.parametrize(
    ("version", "settings", "attrs"),
    [
        ("", [5], {"iou_threshold": 0.3}),
        ("V2", [1 << 30, 0.0], {}),
        ("V3", [8, 0.4, 0.5], {}),
        ("V3", [8, 0.4, 9.0], {}),
        ("V4", [40, 0.4, 0.5], {"pad_to_max_output_size": True}),
    ],
)
def test_suppression(version, settings, attrs, target):
    model = one_op(f"tf.NonMaxSuppression{version}", f32(30, 4), f32(30), *settings, **attrs)
    assert_converts(model, "tensorflow", target, [BOXES, SCORES[:, 0]])


@pytest.mark.parametrize(("sigma", "target"), [(0.5, "tflite"), (0.0, "tflite"), (0.0, "onnx")])
def test_suppression_that_gives_scores(sigma, target):
    model = one_op("tf.NonMaxSuppressionV5", f32(30, 4), f32(30), 12, 0.4, 0.2, sigma)
    assert_converts(model, "tensorflow", target, [BOXES, SCORES[:, 0]])


@every_target
@pytest.mark.parametrize(("each", "attrs"), [(4, {}), (2, {"pad_per_class": True, "clip_boxes": False})])
def test_suppression_of_several_classes(each, attrs, target):
    model = one_op("tf.CombinedNonMaxSuppression", f32(2, 15, 1, 4), f32(2, 15, 3), each, 10, 0.4, 0.7, **attrs)
    assert_converts(model, "tensorflow", target, [BOXES.reshape(2, 15, 1, 4), SCORES.reshape(2, 15, 3)])


@every_target
@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_crops(method, target):
    model = one_op(
        "tf.CropAndResize", f32(2, 6, 5, 2), f32(30, 4), i32(30), [3, 4], method=method, extrapolation_value=7.0
    )
    image = RANDOM.normal(size=(2, 6, 5, 2)).astype(np.float32)
    assert_converts(model, "tensorflow", target, [image, BOXES, np.arange(30, dtype=np.int32) % 2])


def detector(**changed):
    options = {"max_detections": 12, "max_classes_per_detection": 1, "num_classes": 2, "use_regular_nms": False}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5, "detections_per_class": 4}
    options |= {f"{name}_scale": scale for name, scale in zip("yxhw", (10.0, 9.0, 5.0, 4.0))}
    op, packed = "custom.TFLite_Detection_PostProcess", bytes(flexbuffers.Dumps(options | changed))
    return one_op(op, f32(1, 30, 4), f32(1, 30, 3), BOXES + 0.1, options=packed)


@pytest.mark.parametrize(("is_regular", "each", "classes"), [(0, 1, 2), (1, 1, 2), (0, 2, 3), (0, 3, 2), (1, 2, 2)])
@pytest.mark.parametrize("least_score", [0.1, 0.98])
def test_the_detection_op_of_tflite_goes_to_onnx(is_regular, each, classes, least_score):
    form = {"use_regular_nms": bool(is_regular), "max_classes_per_detection": each, "num_classes": classes}
    model = detector(nms_score_threshold=least_score, **form)
    inputs = [RANDOM.normal(size=(1, 30, 4)).astype(np.float32), SCORES[None]]
    result = surgery.fix(model, target="onnx", verify="require")
    *wanted, found = run_in("litert", model, inputs)
    rows = np.arange(int(found[0]))
    rows = rows if is_regular else (rows[:, None] * each + np.arange(min(each, classes))).ravel()
    for *got, count in (run_in("onnxruntime", result.to_bytes(), inputs), evaluate(model, inputs)):
        assert count == found > 0
        assert_close([x[:, rows] for x in got], [x[:, rows] for x in wanted])
        assert not any(np.delete(x, rows, 1).any() for x in got)


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_a_conversion_is_verified_although_scores_tie(target):
    apart = np.float32([[0, at, 0.5, at + 0.5] for at in range(15)]).reshape(1, 15, 1, 4)
    data = {"input_0": apart, "input_1": np.float32(SCORES[3:18] * 3 // 1 + 1)[None] / 4}
    attrs = {"clip_boxes": False}
    model = one_op("tf.CombinedNonMaxSuppression", f32(1, 15, 1, 4), f32(1, 15, 3), 15, 45, 0.4, 0.1, **attrs)
    verdict = surgery.fix(model, target=target, data=data, verify="require").verdict
    assert verdict.status == "verified"
    assert ("detections with equal scores come in another order" in verdict.warnings) == (target == "tflite")


def test_micro_is_refused_several_classes_a_detection_which_it_lays_out_otherwise():
    assert surgery.fix(detector(), target="tflite-micro").verdict.status == "verified"
    with pytest.raises(surgery.Refusal, match="several classes"):
        surgery.fix(detector(max_classes_per_detection=2), target="tflite-micro", verify="off")
