"""Decodes one NodeDef into a node that has no operands yet."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...errors import LimitError, ModelError
from ...ir import CONST, INPUT, UNKNOWN, Array, Node, Type
from ...limits import Limits
from .. import wire
from .attributes import NODE_ATTR, decode_value, tensor_in
from .schema import message, parse
from .signatures import OpSignature, op_signature
from .tensors import decode_small_constant, decode_tensor

VARIABLE_OPS = ("tf.Variable", "tf.VariableV2", "tf.VarHandleOp")
_LOOP_CLOSERS = ("NextIteration", "RefNextIteration")
_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_SHAPED_BY_ATTRIBUTE = (*_PLACEHOLDERS, "PlaceholderWithDefault", "Variable", "VariableV2")
# A NodeDef of this size holds weights, which are viewed in place. Smaller ones are quicker to copy.
_LARGE = 4096
# Before this GraphDef version a Placeholder could not tell a scalar from an unknown shape, and meant the second.
SCALAR_PLACEHOLDERS_FROM = 22

Entry = bytes | memoryview


class Form(NamedTuple):
    """An op with its attributes, decoded once for all the nodes that share them.

    `entries` are the attributes as the file has them, TensorFlow's own notes (`_class`...) included.
    """

    op: str
    attrs: dict[str, Any]
    types: tuple[Type, ...]
    entries: Mapping[str, Entry]
    signature: OpSignature | None


class NodeOrigin(NamedTuple):
    encoded: memoryview
    form: Form
    inputs: Sequence[str]


class NodeDecoder:
    """`extra_ops` are the ops that the file describes itself. `callee` gives a library function's signature."""

    def __init__(
        self,
        limits: Limits,
        producer: int = SCALAR_PLACEHOLDERS_FROM,
        extra_ops: Mapping[str, OpSignature] | None = None,
        callee: Callable[[str], OpSignature | None] = lambda name: None,
    ) -> None:
        self._limits = limits
        self._producer = producer
        self._extra_ops = extra_ops or {}
        self._callee = callee
        self._forms: dict[tuple[Any, ...], Form] = {}
        self._attributes: dict[bytes, tuple[str, Any]] = {}
        self._parse = message("ShallowNode").FromString

    def decode(self, encoded: memoryview) -> Node:
        entries: Sequence[Entry]
        if is_small := len(encoded) < _LARGE:
            shallow = self._parse(encoded.tobytes())
            entries = shallow.attr[:]
        else:
            entries, rest = wire.split(encoded, NODE_ATTR)
            shallow = self._parse(rest)
        op, name = shallow.op, shallow.name
        key = (op, *entries) if is_small else ()
        form = self._forms.get(key)
        if form is None:
            try:
                form = self._form(op, entries)
            except (ValueError, OverflowError) as error:
                raise ModelError(f"the {op} node '{name}' is damaged: {error}") from error
            except LimitError as error:
                raise LimitError(f"the {op} node '{name}' is too large: {error}") from error
            if is_small:
                self._forms[key] = form
        node = Node(form.op, (), form.types, form.attrs.copy(), name)
        node.origin = NodeOrigin(encoded, form, shallow.input[:])
        node.closes_loop = op in _LOOP_CLOSERS
        return node

    def _form(self, op: str, encoded: Sequence[Entry]) -> Form:
        if not op:
            raise ValueError("it has no op")
        attrs: dict[str, Any] = {}
        entries: dict[str, Entry] = {}
        constant_type = declared = None
        for entry in encoded:
            known = self._attributes.get(bytes(entry)) if len(entry) < _LARGE else None
            if known is None and op == "Const" and (constant := self._constant(entry)):
                constant_type, attrs["value"] = constant
                continue
            name, value = known or self._attribute(bytes(entry))
            entries[name] = entry
            if not name.startswith("_"):
                attrs[name] = value
            elif name == "_output_shapes" and isinstance(value, list):
                declared = value
        if op == "Const":
            if constant_type is None:
                raise ValueError("it has no value")
            return Form(CONST, {"value": attrs["value"]}, (constant_type,), entries, op_signature(op))
        return self._operation(op, attrs, entries, declared or [])

    def _constant(self, entry: Entry) -> tuple[Type, Array | None] | None:
        if isinstance(entry, bytes) and (constant := decode_small_constant(entry)):
            return constant
        tensor = tensor_in(memoryview(entry))
        return None if tensor is None else decode_tensor(tensor, self._limits)

    def _attribute(self, entry: bytes) -> tuple[str, Any]:
        parsed = parse("Attr", entry)
        decoded = parsed.key, decode_value(parsed.value, self._limits)
        if parsed.key != "value":
            self._attributes[entry] = decoded
        return decoded

    def _operation(self, op: str, attrs: dict[str, Any], entries: dict[str, Entry], shapes: list[Any]) -> Form:
        signature = op_signature(op) or self._extra_ops.get(op)
        if signature is None and (signature := self._callee(op)) is not None:
            # Early releases call a function by using its name as the op.
            dtypes = signature.result_dtypes(attrs)
            return Form(
                "tf.StatefulPartitionedCall", {"f": op, "Tout": dtypes}, tuple(map(Type, dtypes)), {}, signature
            )
        if signature is None:
            types = [Type("unknown", shape) for shape in shapes if _is_shape(shape)] or [UNKNOWN]
            return Form(f"tf.{op}", attrs, tuple(types), entries, None)
        attrs = {**signature.defaults, **attrs}
        dtypes = signature.result_dtypes(attrs)
        if op in _SHAPED_BY_ATTRIBUTE:
            is_legacy = op == "Placeholder" and self._producer < SCALAR_PLACEHOLDERS_FROM
            shape = None if is_legacy and attrs["shape"] == () else attrs.get("shape")
            shapes = shapes if shape is None and op in _PLACEHOLDERS else [shape]  # `_output_shapes` may know more
        if len(shapes) != len(dtypes) or not all(map(_is_shape, shapes)):
            shapes = [None] * len(dtypes)
        types = [Type(dtype, shape) for dtype, shape in zip(dtypes, shapes)]
        if op in _PLACEHOLDERS:
            return Form(INPUT, {}, tuple(types), entries, signature)
        return Form(f"tf.{op}", attrs, tuple(types), entries, signature)


def _is_shape(value: Any) -> bool:
    return value is None or isinstance(value, tuple)
