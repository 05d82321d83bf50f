"""Writes docs/ops.md, by repairing a small model of each op for each target.

python tools/op_table.py
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from decompose.repairing import FIRST_SAMPLES, repair_sample  # noqa: E402
from decompose.samples import FAMILIES  # noqa: E402

from surgery.dialects.tflite.table import BY_HUB  # noqa: E402
from surgery.ir import CONST, INPUT, NONE  # noqa: E402

PAGE = ROOT / "docs" / "ops.md"
COLUMNS = {
    "tflite": "LiteRT", "tflite-2.7": "2.7", "tflite-micro": "Micro", "nnapi-1.0": "NN 1.0", "nnapi-1.1": "1.1",
    "nnapi-1.2": "1.2", "nnapi-1.3": "1.3", "armnn": "Arm NN", "armnn-parser": "parser", "tf-mobile": "TF mobile",
    "opencv": "OpenCV",
}  # fmt: skip
# The builtins that take more than a change of name to become a hub op.
LAYERS = {
    "tf.AvgPool": "AVERAGE_POOL_2D", "tf.BatchMatMulV2": "BATCH_MATMUL", "tf.ConcatV2": "CONCATENATION",
    "tf.Conv2D": "CONV_2D", "tf.Conv2DBackpropInput": "TRANSPOSE_CONV", "tf.Conv3D": "CONV_3D",
    "tf.DepthwiseConv2dNative": "DEPTHWISE_CONV_2D", "tf.GatherV2": "GATHER", "tf.MatMul": "FULLY_CONNECTED",
    "tf.MaxPool": "MAX_POOL_2D", "tf.Softmax": "SOFTMAX",
}  # fmt: skip

INTRODUCTION = """\
# Ops by target

`python tools/op_table.py` writes this page, by repairing a one-op model of each op (`tests/decompose/samples.py`) for each
target. The models have float32 data of a fixed shape, and constant weights, axes and sizes. For your own model, ask
`surgery check`.

| Cell | Meaning |
|---|---|
| `yes` | the target has the op, or one op that does the same |
| `fix` | it is spelt out in other ops, or folded away |
| `*` | the repair comes with a printed warning or assumption, such as that values are finite or within a range |
| `-` | refused |

A `-` often comes from the one-op model's own inputs and outputs, which keep their types and ranks. Inside a model the same
op may still be repaired:

| Inside a model | Becomes |
|---|---|
| comparisons, logic and selects, on a target without bool | arithmetic on masks of 0 and 1 |
| int64, float64 or float16, where a kernel or the cast is missing | int32 or float32, cast only at the inputs and outputs |
| tensors above the target's rank, as in 3-D layers or a channel shuffle | the same data with merged axes |
| scalars, on NNAPI | shape [1] |
| a spelt-out softmax, sigmoid, L2 normalization, L2 pool, mean, clip, leaky ReLU, hard swish or dilated convolution | the whole op, where the target lacks a part |

Numbered variants and older names count as the op listed. The columns are `tflite`, `tflite-2.7`, `tflite-micro`, `nnapi-1.0` to
`nnapi-1.3`, `armnn`, `armnn-parser`, `tf-mobile` and `opencv`.
"""

CLOSING = """
## Loops, lists, state and fused layers

These are not single ops to the repairs, so they have no row.

| Ops | Repair |
|---|---|
| While, If, Switch, Merge and the other frame ops; WHILE, IF | kept where the target has them; otherwise unrolled, or turned into selects |
| TensorArray and TensorList ops | dense tensors |
| Variables, their reads and assignments; VAR_HANDLE, CALL_ONCE | constants, unless they are real state |
| LSTM, RNN and their sequence forms | kept, or spelt out in the ops above |
| DENSIFY, Convolution2DTransposeBias | a dense constant; a transposed convolution and an addition |
| Identity, Assert, CheckNumerics, NoOp, StopGradient and the like | removed |
"""


def _cell(position: int, target: str) -> str:
    context, refusal = repair_sample(position, target)
    if refusal:
        return "-"
    count = sum(node.op not in (CONST, INPUT, NONE) for node in context.model.walk())
    return ("yes" if count == 1 else "fix") + "\\*" * bool(context.notes)


def _names(op: str) -> list[str]:
    dialect, _, name = op.partition(".")
    if dialect != "tf":
        return ["", name]
    return [name, BY_HUB[op].builtin.removeprefix("tfl.") if op in BY_HUB else LAYERS.get(op, "")]


def page() -> str:
    lines = [INTRODUCTION]
    for title, samples in FAMILIES.items():
        rows = [["TensorFlow", "TFLite", *COLUMNS.values()], ["---"] * (len(COLUMNS) + 2)]
        for op in sorted({sample.op for sample in samples}):
            rows.append([*_names(op), *(_cell(FIRST_SAMPLES[op], target) for target in COLUMNS)])
        lines += [f"## {title}\n", *("| " + " | ".join(row) + " |" for row in rows), ""]
    return "\n".join(lines).rstrip() + "\n" + CLOSING


if __name__ == "__main__":
    PAGE.write_text(page())
