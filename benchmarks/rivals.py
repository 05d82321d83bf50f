"""What surgery is measured against, each as a whole process: rivals.py NAME CASE_FOLDER OUTPUT

`transform` runs under TensorFlow 1.15, so this file keeps to Python 3.7. Each job imports only what it needs.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any


def _interface(folder: Path) -> tuple[list[str], list[str], dict[str, bool]]:
    """A case's inputs, its outputs, and the flags to pin."""
    import numpy as np

    words = json.loads((folder / "case.json").read_text())["args"]
    flags = dict(value.split("=") for key, value in zip(words, words[1:]) if key == "--set")  # noqa: RUF007
    inputs = [key[len("in0/") :] for key in np.load(folder / "io.npz").files if key.startswith("in0/")]
    return inputs, words[words.index("--outputs") + 1].split(","), {k: v == "true" for k, v in flags.items()}


def _pinned_graph(folder: Path, flags: dict[str, bool]) -> Any:
    import tensorflow.compat.v1 as tf

    graph = tf.GraphDef.FromString((folder / "model.pb").read_bytes())
    for node in graph.node:
        if node.name in flags:
            node.op = "Const"
            del node.attr["shape"]
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(flags[node.name]))
    return graph


def floor(folder: Path, output: Path) -> None:
    """The least that any tool must do: start Python with NumPy, read the file, scale it once, write it."""
    import numpy as np

    with np.errstate(all="ignore"):
        (np.fromfile(folder / "model.pb", np.float32) * np.float32(1.5)).tofile(output)


def converter(folder: Path, output: Path) -> None:
    import tensorflow.compat.v1 as tf

    inputs, outputs, flags = _interface(folder)
    source = folder / "model.pb"
    if flags:
        source = output.with_suffix(".pinned.pb")
        source.write_bytes(_pinned_graph(folder, flags).SerializeToString())
    output.write_bytes(tf.lite.TFLiteConverter.from_frozen_graph(str(source), inputs, outputs).convert())


def tf2onnx(folder: Path, output: Path) -> None:
    from tf2onnx.convert import from_graph_def

    inputs, outputs, flags = _interface(folder)
    names = {"input_names": [name + ":0" for name in inputs], "output_names": [name + ":0" for name in outputs]}
    from_graph_def(_pinned_graph(folder, flags), output_path=str(output), **names)


def transform(folder: Path, output: Path) -> None:
    from tensorflow.tools.graph_transforms import TransformGraph

    inputs, outputs, flags = _interface(folder)
    steps = [
        "remove_nodes(op=Identity)",
        "fold_constants(ignore_errors=true)",
        "fold_batch_norms",
        "fold_old_batch_norms",
    ]
    output.write_bytes(TransformGraph(_pinned_graph(folder, flags), inputs, outputs, steps).SerializeToString())


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (floor, converter, tf2onnx, transform)}
    jobs[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
