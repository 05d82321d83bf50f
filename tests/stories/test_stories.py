"""The five stories, from the refused file to the real runtime."""

import pytest
from support import run_in
from support.fixtures import FIXTURES, assert_as_recorded, model_path, recorded_runs

import surgery
from surgery.runtimes import RuntimeFailure
from surgery.testing import op_counts

RUNTIME = {"tflite-micro": "tflite-micro", "tf-mobile": "tensorflow", "opencv": "tensorflow", "onnx": "onnxruntime"}
FACE = {"shapes": {"input": (1, 48, 48, 3)}}
SPEECH = {"outputs": "logits", "shapes": {"input_node": (1, 12, 26), "input_lengths": (1,)}}
PHOTO = {"shapes": {"image_tensor": (1, 60, 80, 3)}}


def repaired(name, **choices):
    result = surgery.fix(model_path(name), verify="require", **choices)
    assert result.verdict.status == "verified"
    return result


@pytest.mark.parametrize(
    ("name", "target", "flags"),
    [
        ("esp32-lstm", "tflite", {}),
        ("esp32-lstm", "tflite-micro", {}),
        ("esp32-lstm", "nnapi-1.0", {}),
        ("esp32-lstm-pruned", "tflite-micro", {}),
        ("stateful-lstm", "tflite-micro", {}),
        ("armnn-cast", "armnn", {}),
        ("armnn-cast", "armnn-parser", {}),
        ("facenet", "tf-mobile", {}),
        ("facenet", "tflite-micro", FACE),
        ("facenet", "nnapi-1.0", FACE),
        ("facenet-checkpoint", "tflite", {**FACE, "outputs": "embeddings"}),
        ("deepspeech", "tflite", SPEECH),
        ("deepspeech", "tflite-micro", SPEECH),
        ("deepspeech", "tf-mobile", SPEECH),
        ("deepspeech-streaming", "nnapi-1.0", {}),
        ("deepspeech-streaming", "onnx", {}),
        ("ssd", "tf-mobile", PHOTO),
        ("ssd", "tflite-micro", PHOTO),
    ],
)
def test_the_repaired_file_gives_the_recorded_outputs_and_has_no_blocker(name, target, flags):
    assert surgery.check(model_path(name), target, **flags).blockers
    result = repaired(name, target=target, **flags)
    assert_as_recorded(RUNTIME.get(target, "litert"), result.to_bytes(), name)
    assert surgery.check(result, target).blockers == []


def test_the_original_lstm_is_refused_by_tflite_micro():
    with pytest.raises(RuntimeFailure, match="CUSTOM"):
        run_in("tflite-micro", model_path("esp32-lstm"), list(recorded_runs("esp32-lstm")[0][0].values()))


def test_an_open_batch_stays_open_on_litert():
    assert_as_recorded("litert", repaired("esp32-lstm").to_bytes(), "esp32-lstm", "io-batch.npz")


def test_an_lstm_is_fitted_to_a_sketch_with_shared_weights():
    result = repaired("esp32-lstm", target=FIXTURES / "esp32-lstm" / "sketch.ino")
    allowed = {"FULLY_CONNECTED", "RESHAPE", "ADD", "MUL", "LOGISTIC", "TANH", "STRIDED_SLICE", "CONCATENATION"}
    assert set(result.ops_after) <= allowed
    assert result.size_after < 1.5 * result.size_before
    assert_as_recorded("tflite-micro", result.to_bytes(), "esp32-lstm")


def test_hybrid_weights_stay_small_on_litert_and_are_explained_on_micro():
    assert repaired("esp32-lstm-hybrid", target="tflite").size_after < model_path("esp32-lstm-hybrid").stat().st_size
    result = repaired("esp32-lstm-hybrid", target="tflite-micro")
    assert any(note.kind == "inexact" for note in result.notes)
    assert_as_recorded("tflite-micro", result.to_bytes(), "esp32-lstm-hybrid", tolerance=0.05)


def test_pruning_leaves_no_variables():
    assert "tfl.VAR_HANDLE" not in op_counts(repaired("esp32-lstm-pruned", target="tflite-micro").model)


def test_facenet_is_frozen_with_no_flags_given():
    result = repaired("facenet", passes="fold-bn,freeze")
    assert not {"Switch", "Merge", "Inv", "if", "BatchNormWithGlobalNormalization"} & set(result.ops_after)
    assert [value.label for value in result.model.graph.inputs] == ["input"]
    assert any("phase_train" in note.text for note in result.notes)
    assert_as_recorded("tensorflow", result.to_bytes(), "facenet")


@pytest.mark.parametrize("choice", [{"passes": "freeze,fold-bn"}, {"target": FIXTURES / "ssd" / "ops_to_register.h"}])
def test_ssd_keeps_its_uint8_input_of_any_size(choice):
    result = repaired("ssd", **choice)
    assert "FusedBatchNorm" not in result.ops_after
    assert result.model.graph.inputs[0].dtype == "uint8"
    assert_as_recorded("tensorflow", result.to_bytes(), "ssd", "io-any-size.npz")


def test_the_ctc_decoder_is_refused_with_the_cut_that_avoids_it(tmp_path):
    with pytest.raises(surgery.Refusal) as caught:
        surgery.fix(model_path("deepspeech"), tmp_path / "out.tflite", shapes=SPEECH["shapes"], outputs="output_node")
    (decoder,) = [blocker for blocker in caught.value.blockers if blocker.op == "CTCBeamSearchDecoder"]
    assert decoder.advice.startswith("--outputs logits ")
    assert list(tmp_path.iterdir()) == []
