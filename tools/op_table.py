"""Writes the tables of docs/ops.md, by repairing a small model of each op for each target.

python tools/op_table.py
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from decompose.repairing import FIRST_SAMPLES, repair_sample  # noqa: E402
from decompose.samples import FAMILIES  # noqa: E402

from surgery.ir import CONST, INPUT, NONE  # noqa: E402
from surgery.ir.traits import spellings_of  # noqa: E402

PAGE = ROOT / "docs" / "ops.md"
COLUMNS = {
    "tflite": "LiteRT", "tflite-2.7": "2.7", "tflite-micro": "Micro", "nnapi-1.0": "NN 1.0", "nnapi-1.1": "1.1",
    "nnapi-1.2": "1.2", "nnapi-1.3": "1.3", "armnn": "Arm NN", "armnn-parser": "parser", "tf-mobile": "TF mobile",
    "opencv": "OpenCV",
}  # fmt: skip
START, END = "<!-- generated -->", "<!-- end of generated -->"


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
    return [name, " ".join(spellings_of(op, "tfl")).replace("tfl.", "")]


def page() -> str:
    """The page as it is, with fresh tables between its markers."""
    text, lines = PAGE.read_text(), []
    for title, samples in FAMILIES.items():
        rows = [["TensorFlow", "TFLite", *COLUMNS.values()], ["---"] * (len(COLUMNS) + 2)]
        for op in sorted({sample.op for sample in samples}):
            rows.append([*_names(op), *(_cell(FIRST_SAMPLES[op], target) for target in COLUMNS)])
        lines += [f"## {title}", "", *("| " + " | ".join(row) + " |" for row in rows), ""]
    return "\n".join([text.partition(START)[0] + START, "", *lines, END + text.partition(END)[2]])


if __name__ == "__main__":
    PAGE.write_text(page())
