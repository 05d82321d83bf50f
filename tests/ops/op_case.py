"""One application of an op, and what real TensorFlow makes of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

import surgery.ops  # noqa: F401
from surgery.ir import Type, find_spec

_RANDOM = np.random.default_rng(0)
_PER_AXIS_ATTRS = ("strides", "dilations", "ksize")


def floats(*shape, low=-2.0, high=2.0, dtype="float32"):
    return np.asarray(_RANDOM.uniform(low, high, shape), dtype)


def ints(*shape, low=-9, high=10, dtype="int32"):
    return np.asarray(_RANDOM.integers(low, high, shape), dtype)


def bools(*shape):
    return np.asarray(ints(*shape) > 0)


def _as_array(operand):
    array = np.asarray(operand)
    if isinstance(operand, np.ndarray | np.generic) or array.dtype == bool:
        return array
    return array.astype("float32" if array.dtype.kind == "f" and array.size else "int32")


@dataclass
class Case:
    op: str
    operands: list[np.ndarray]
    attrs: dict = field(default_factory=dict)
    reference: Callable | None = None

    @property
    def spec(self):
        return find_spec(f"tf.{self.op}")

    @cached_property
    def expected(self):
        results = (self.reference or run_raw_op)(self.op, self.operands, self.attrs)
        return [np.asarray(result) for result in (results if isinstance(results, list | tuple) else [results])]

    def __str__(self):
        operands = [str(x.tolist() if x.size < 7 and x.dtype.kind == "i" else Type.of(x)) for x in self.operands]
        return f"{self.op}({', '.join(operands + [f'{key}={value}' for key, value in self.attrs.items()])})"


def case(op, *operands, reference=None, **attrs):
    return Case(op, [_as_array(operand) for operand in operands], attrs, reference)


def run_raw_op(op, operands, attrs):
    import tensorflow as tf
    from tensorflow.python.framework import op_def_registry

    function, arguments = getattr(tf.raw_ops, op), op_def_registry.get(op).input_arg
    runs = [bool(argument.number_attr or argument.type_list_attr) for argument in arguments]
    run_length = (len(operands) - runs.count(False)) // max(sum(runs), 1)
    tensors = iter(map(tf.constant, operands))
    values = [[next(tensors) for _ in range(run_length)] if is_run else next(tensors) for is_run in runs]
    keywords = {"axis" if key == "squeeze_dims" else key: value for key, value in attrs.items()}
    return function(**dict(zip(inspect.signature(function).parameters, values)), **keywords)


def by_channels_last(op, operands, attrs):
    """The reference for channels-first data, which TensorFlow's CPU kernels do not take."""

    def reordered(items):
        return [items[0], *items[2:], items[1]]

    operands, attrs = list(operands), dict(attrs)
    image = 2 if "Backprop" in op else 0
    operands[image] = np.moveaxis(operands[image], 1, -1)
    if image:
        operands[0] = np.array(reordered(operands[0]))
    attrs.update({key: reordered(attrs[key]) for key in _PER_AXIS_ATTRS if key in attrs})
    if "explicit_paddings" in attrs:
        attrs["explicit_paddings"] = np.ravel(reordered(np.reshape(attrs["explicit_paddings"], (-1, 2)))).tolist()
    del attrs["data_format"]
    return np.moveaxis(run_raw_op(op, operands, attrs), -1, 1)


def by_old_graph(op, operands, attrs):
    """The reference for ops that TensorFlow runs only in graphs of an early version."""
    import tensorflow as tf

    with tf.Graph().as_default() as modern:
        constants = [tf.constant(operand) for operand in operands]
    definition = modern.as_graph_def()
    definition.versions.producer = 6
    node = definition.node.add(name="result", op=op, input=[constant.op.name for constant in constants])
    node.attr["T"].type = constants[0].dtype.as_datatype_enum
    for key, value in attrs.items():
        setattr(node.attr[key], {bool: "b", int: "i", float: "f"}[type(value)], value)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session(graph=graph) as session:
        (result,) = tf.import_graph_def(definition, return_elements=["result"])
        return session.run(list(result.outputs))


def by_xla(op, operands, attrs):
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.python import xla

    return tf.function(xla.dynamic_update_slice, jit_compile=True, autograph=False)(*map(tf.constant, operands))


def compiled(op, operands, attrs):
    """The reference for ops that only XLA runs on a CPU."""
    import tensorflow as tf

    return tf.function(lambda: run_raw_op(op, operands, attrs), jit_compile=True, autograph=False)()
