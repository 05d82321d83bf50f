"""Boxes with equal scores may come in any order. Nothing else about a detector may change."""

import numpy as np
import pytest
from verification.test_compare import verdict_of

from surgery.testing import build_model, f32

BOXES = np.float32([[0, at, 0.5, at + 0.5] for at in range(8)])  # no two overlap
SCORES = np.float32([0.7, 0.9, 0.7, 0.3, 0.7, 0.5, 0.3, 0.05])  # picked as 0.9, 0.7 three times, 0.5, 0.3 twice
CLASSES = np.float32([2, 1, 0, 3, 1, 1, 3, 2])
SAME, TIED, UNTIED = [0, 1, 2, 3, 4, 5, 6, 7], [0, 3, 1, 2, 4, 6, 5, 7], [0, 1, 2, 4, 3, 5, 6, 7]
LAYOUTS = {
    "apart": lambda b, boxes, classes, scores: [boxes, classes, scores],
    "batched": lambda b, *lists: [b.op("tf.ExpandDims", x, 0) for x in lists],
    "in one matrix": lambda b, *lists: b.op("tf.ConcatV2", *(b.reshape(x, [1, 8, -1]) for x in lists), 2),
    "without scores": lambda b, boxes, classes, scores: [boxes, classes],
}


def detector(layout, boxes=SAME, classes=None, scores=None):
    """Each of its lists comes in an order of its own; by default, in that of the boxes."""

    def body(b, given, rated):
        picked, count = b.emit("tf.NonMaxSuppressionV4", given, rated, 8, 0.5, 0.1, pad_to_max_output_size=True)
        is_real = b.cast(b.op("tf.Less", np.arange(8, dtype=np.int32), count), "float32")
        lists = [b.op("tf.GatherV2", x, picked, 0) for x in (given, CLASSES, rated)]
        lists[2] = b.op("tf.Mul", lists[2], is_real)
        orders = boxes, classes or boxes, scores or boxes
        return LAYOUTS[layout](b, *(b.op("tf.GatherV2", x, order, 0) for x, order in zip(lists, orders)))

    return build_model({"boxes": f32(8, 4), "scores": f32(8)}, body)


def verdict(before, after):
    return verdict_of(before, after, data={"boxes": BOXES, "scores": SCORES})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tied_boxes_may_change_places(layout):
    found = verdict(detector(layout), detector(layout, TIED))
    assert found.status == "verified"
    assert "detections with equal scores come in another order" in found.warnings


FAULTS = {
    "other scores change places": {"boxes": UNTIED},
    "boxes change places without their classes": {"boxes": TIED, "classes": SAME},
    "classes change places without their boxes": {"classes": TIED},
    "boxes of one class change places without their scores": {"boxes": UNTIED, "scores": SAME},
    "a tied box comes twice": {"boxes": [0, 1, 1, 3, 4, 5, 6, 7]},
    "a box goes into the padding": {"boxes": [0, 1, 2, 3, 4, 5, 7, 6]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fault", FAULTS)
def test_any_other_change_of_order_is_a_mismatch(fault, layout):
    assert verdict(detector(layout), detector(layout, **FAULTS[fault])).status == "mismatch"


def test_equal_values_excuse_nothing_in_a_model_that_is_no_detector():
    def listing(order):
        def body(b, boxes, scores):
            return [b.op("tf.GatherV2", x, np.int32([1, 0, 2, 4, 5, 3, 6, 7])[order], 0) for x in (boxes, scores)]

        return build_model({"boxes": f32(8, 4), "scores": f32(8)}, body)

    assert verdict(listing(SAME), listing(TIED)).status == "mismatch"
