"""`--quantize int8` from a float .tflite, beside TFLiteConverter from the source: quantization.py FOLDER

Each architecture is trained briefly on scikit-learn's digits, which needs `pip install scikit-learn tf-keras`. The
trained models and the converter's results stay in FOLDER, so a second run repeats only surgery's part. Both tools get
the same 100 calibration samples, and each runs as a whole process. The error is taken on 300 other samples, in LiteRT.
"""

from __future__ import annotations

import json
import math
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_CALIBRATING, _MEASURING, _EPOCHS = slice(0, 100), slice(-300, None), 12
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "OPENBLAS_NUM_THREADS": "1", "TF_ENABLE_ONEDNN_OPTS": "0"}


def _architectures(k: Any) -> dict[str, Callable[[Any], Any]]:
    """Each takes an 8x8x1 image to the features of its last layer. `k` is Keras's layers."""
    import tensorflow as tf

    def chain(*layers: Any) -> Callable[[Any], Any]:
        def apply(x: Any) -> Any:
            for layer in layers:
                x = layer(x)
            return x

        return apply

    def conv(width: int, size: int = 3, activation: Any = "relu", **options: Any) -> Any:
        layer = k.Conv2D(width, size, padding="same", **options) if width else k.DepthwiseConv2D(size, padding="same")
        return chain(layer, k.BatchNormalization(momentum=0.8), k.Activation(activation))

    def residual(*layers: Any) -> Any:
        return lambda x: x + chain(*layers)(x)

    def inverted(activation: Any) -> Any:
        return residual(conv(48, 1, activation), conv(0, 3, activation), conv(16, 1, None))

    def excited(x: Any) -> Any:
        gates = k.GlobalAveragePooling2D(keepdims=True), k.Dense(8, "relu"), k.Dense(16, "sigmoid")
        return x * chain(*gates)(x)

    def branches(x: Any) -> Any:
        return k.Concatenate()(
            [conv(8, 1)(x), chain(conv(8, 1), conv(12))(x), conv(4, 1)(k.MaxPool2D(3, 1, "same")(x))]
        )

    def attention(x: Any) -> Any:
        x = k.LayerNormalization()(x + k.MultiHeadAttention(2, 12)(x, x))
        return k.LayerNormalization()(residual(k.Dense(48, "relu"), k.Dense(24))(x))

    pool, flat, rows = k.GlobalAveragePooling2D, k.Flatten, lambda: k.Reshape((8, 8))
    causal = [k.Conv1D(24, 2, padding="causal", dilation_rate=rate, activation="relu") for rate in (1, 2, 4)]
    return {
        "dense": chain(flat(), k.Dense(96, "relu"), k.Dense(48, "relu")),
        "dense, tanh": chain(flat(), k.Dense(64, "tanh"), k.Dense(32, "tanh")),
        "convolutional": chain(conv(16), conv(24), k.MaxPool2D(), conv(32, strides=2), flat()),
        "separable": chain(conv(16), conv(0), conv(32, 1), conv(0), conv(48, 1), k.AveragePooling2D(4), flat()),
        "residual": chain(conv(16), *(residual(conv(16), conv(16, 3, None)) for _ in range(2)), k.ReLU(), pool()),
        "inverted residual": chain(conv(16), inverted(tf.nn.relu6), inverted(tf.nn.relu6), conv(48, 1), pool()),
        "squeeze-excite, swish": chain(conv(16, 3, "swish"), inverted("swish"), excited, conv(32, 1, "swish"), flat()),
        "inception": chain(conv(16), branches, k.MaxPool2D(), branches, flat()),
        "dilated 1-D": chain(rows(), *causal, flat()),
        "attention": chain(rows(), k.Dense(24), attention, flat()),
        "LSTM": chain(rows(), k.LSTM(32)),
        "GRU, unrolled": chain(rows(), k.GRU(24, unroll=True)),
    }


def _digits() -> tuple[Any, Any]:
    from sklearn.datasets import load_digits

    digits, order = load_digits(), np.random.default_rng(0).permutation(1797)
    return np.float32(digits.images[order, :, :, None] / 16), digits.target[order]


def train(folder: Path) -> None:
    """Leaves a SavedModel and a float .tflite of each architecture."""
    import tensorflow as tf
    import tf_keras as keras

    keras.utils.set_random_seed(0)
    images, labels = _digits()
    for name, features in _architectures(keras.layers).items():
        image = keras.Input((8, 8, 1))
        model = keras.Model(image, keras.layers.Dense(10)(features(image)))
        model.compile(keras.optimizers.Adam(5e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.fit(images[: _MEASURING.start], labels[: _MEASURING.start], 64, _EPOCHS, verbose=0)
        one = tf.function(model).get_concrete_function(tf.TensorSpec((1, 8, 8, 1), name="image"))
        model.save(folder / name / "source", signatures=one)
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / name / "source"))
        (folder / name / "float.tflite").write_bytes(converter.convert())
    np.savez(folder / "calibration.npz", image=images[_CALIBRATING])
    np.savez(folder / "test.npz", image=images[_MEASURING], label=labels[_MEASURING])


def convert(case: Path) -> None:
    import tensorflow as tf

    images, start = np.load(case.parent / "calibration.npz")["image"], time.process_time()
    converter = tf.lite.TFLiteConverter.from_saved_model(str(case / "source"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in images)
    (case / "converter.tflite").write_bytes(converter.convert())
    (case / "without-import.json").write_text(json.dumps(time.process_time() - start))


def _seconds(*arguments: str | Path) -> float:
    """The CPU time of a Python process and its children."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | _QUIET)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def outputs(path: Path, images: Any) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    interpreter.allocate_tensors()
    results = []
    for image in images:
        interpreter.reset_all_variables()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0])
    return np.array(results)


def _measure(path: Path, images: Any, wanted: Any, seconds: float) -> list[float]:
    """The error in percent, the file and the arena in kB, and the CPU time."""
    from surgery.runtimes.arena import compute_arena

    error = 100 * np.linalg.norm(outputs(path, images) - wanted) / np.linalg.norm(wanted)
    return [float(error), path.stat().st_size / 1000, compute_arena(path.read_bytes()).size / 1000, seconds]


def main(folder: Path) -> None:
    if not (folder / "test.npz").exists():
        _seconds(__file__, folder, "train")
    test, ratios, conversions = np.load(folder / "test.npz"), [], []
    print("Each cell has surgery's figure, then the converter's.\n")
    print("| Architecture | Float accuracy | Error, % | File, kB | Arena, kB | CPU s |\n|---|---|---|---|---|---|")
    for case in sorted((path for path in folder.iterdir() if path.is_dir()), key=lambda path: path.name.lower()):
        if not (case / "seconds.json").exists():
            (case / "seconds.json").write_text(json.dumps(_seconds(__file__, case, "convert")))
        flags = "--target", "tflite-micro", "--quantize", "int8", "--data", folder / "calibration.npz"
        seconds = _seconds("-m", "surgery", "fix", case / "float.tflite", "-o", case / "surgery.tflite", *flags)
        wanted = outputs(case / "float.tflite", test["image"])
        ours = _measure(case / "surgery.tflite", test["image"], wanted, seconds)
        theirs = _measure(
            case / "converter.tflite", test["image"], wanted, json.loads((case / "seconds.json").read_text())
        )
        ratios.append([own / other for own, other in zip(ours, theirs)])
        conversions.append(json.loads((case / "without-import.json").read_text()))
        cells = " | ".join(f"{own:.3g}, {other:.3g}" for own, other in zip(ours, theirs))
        print(f"| {case.name} | {np.mean(wanted.argmax(1) == test['label']):.0%} | {cells} |", flush=True)
    means = " | ".join(f"{math.prod(column) ** (1 / len(column)):.2f}" for column in zip(*ratios))
    print(f"| Geometric mean of the ratios | | {means} |")
    print(f"\nWithout importing TensorFlow, the converter takes {min(conversions):.1f} to {max(conversions):.1f} s.")


if __name__ == "__main__":
    {"train": train, "convert": convert, "main": main}[[*sys.argv[2:], "main"][0]](Path(sys.argv[1]))
