"""Weights in any layout come out in row-major order."""

import numpy as np
import pytest

from surgery.formats.copying import contiguous


@pytest.mark.parametrize(
    ("shape", "order"), [((300, 401), (1, 0)), ((3, 3, 70, 300), (3, 2, 0, 1)), ((3, 3, 70, 300), (3, 0, 1, 2))]
)
def test_a_transposed_array_keeps_its_values(shape, order):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape).transpose(order)
    assert contiguous(array, np.float64).data.tobytes("A") == array.astype(np.float64).tobytes("C")
