"""MediaPipe's custom ops as ordinary ones. `mediapipe.npz` holds what MediaPipe 0.10.14 gave for the same models."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_close, run_in
from tflite_dialect.mediapipe_models import MODELS, ROW

import surgery


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("target", "runtime"), [("tflite", "litert"), ("onnx", "onnxruntime")])
def test_the_result_gives_what_mediapipe_does(name, target, runtime):
    result = surgery.fix(MODELS[name], target=target, verify="off")
    assert_close(run_in(runtime, result.to_bytes(), [ROW]), [np.load(Path(__file__).with_name("mediapipe.npz"))[name]])
