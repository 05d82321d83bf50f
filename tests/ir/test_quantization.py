"""Quantizing rounds as TFLite does."""

import numpy as np
from support import run_in

from surgery.ir import Quant
from surgery.testing import f32, i8, one_op

HALVES = np.float32([-1.25, -0.75, -0.25, 0.25, 0.75, 1.25, 0.2, -0.3, 100, -100])


def test_halves_round_away_from_zero_and_the_ends_saturate():
    assert Quant((0.5,), (1,)).quantize(HALVES, "int8").tolist() == [-2, -1, 0, 2, 3, 4, 1, 0, 127, -128]


def test_tflite_micro_rounds_the_same_way():
    model = one_op("tfl.QUANTIZE", f32(10), types=[i8(10, scale=0.5, zero_point=1)])
    (stored,) = run_in("tflite-micro", model, [HALVES])
    assert stored.tolist() == Quant((0.5,), (1,)).quantize(HALVES, "int8").tolist()
