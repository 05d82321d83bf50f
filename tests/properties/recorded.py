"""Random graphs with TensorFlow's results, kept on disk, so that each is made once for all runtimes."""

import pickle
from pathlib import Path
from typing import NamedTuple


class Recorded(NamedTuple):
    """`model` is a GraphDef's bytes or a .meta's path. A run is its inputs by name, and its outputs.

    `runs` are consecutive. `resized` has another batch, if that is open.
    """

    model: object
    outputs: list
    runs: list
    resized: tuple | None


def recorded(seed, cache):
    folder = Path(cache, str(seed))
    file = folder / "sample.pickle"
    if not file.exists():
        from properties.random_graphs import make_sample

        folder.mkdir(parents=True, exist_ok=True)
        sample = make_sample(seed, folder)
        model = sample.model if isinstance(sample.model, str) else sample.model.SerializeToString()
        (folder / "partial").write_bytes(pickle.dumps((model, sample.outputs, sample.runs, sample.resized)))
        (folder / "partial").replace(file)
    return Recorded(*pickle.loads(file.read_bytes()))
