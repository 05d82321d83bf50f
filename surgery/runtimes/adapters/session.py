"""A TensorFlow session, without its graph optimizer."""

from typing import Any

import numpy as np
import tensorflow

tf = getattr(tensorflow.compat, "v1", tensorflow)


class Adapter:
    @classmethod
    def release(cls) -> str:
        return tensorflow.__version__

    def __init__(self, model: Any) -> None:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(tf.GraphDef.FromString(model.read()), name="")
        config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
        if hasattr(config.graph_options.rewrite_options, "disable_meta_optimizer"):
            config.graph_options.rewrite_options.disable_meta_optimizer = True
        self._session = tf.Session(graph=graph, config=config)

    def run(self, inputs: Any, call: Any) -> Any:
        sides = call.input_names, call.output_names
        feeds, fetches = ([name if ":" in name else f"{name}:0" for name in side] for side in sides)
        results = self._session.run(fetches, dict(zip(feeds, inputs)))
        return [np.asarray(result, object if isinstance(result, bytes) else None) for result in results]
