"""What a consumer of ONNX files accepts: a target file's limits, and those of an opset and of a release's kernels."""

from __future__ import annotations

from functools import cached_property

from ...dialects.onnx import FUNCTION, OPSET, domain_and_type
from ...dialects.onnx.schemas import schema_of, typed_values
from ...dialects.onnx.versions import is_spelt_alike
from ...errors import UsageError
from ...formats.onnx import DEFAULT_OPSET, declared_dtype, lowest_ir_version, newest_opset, require
from ...ir import Model, Node
from ..checks import Check
from ..checks.onnx import onnx_runtime_kernel
from ..constraints import tests_for
from ..definition import OLDEST_OPSET
from ..target import Target, _Tests
from .kernels import NO_KERNEL, Versions, kernel_complaint, newest_versions

# These stay hub ops until the graph is finished, since many passes work with them.
_WRITTEN_LAST = {
    "while": "onnx.Loop",
    "if": "onnx.If",
    "tfl.QUANTIZE": "onnx.QuantizeLinear",
    "tfl.DEQUANTIZE": "onnx.DequantizeLinear",
}


class OnnxTarget(Target):
    @cached_property
    def newest(self) -> Versions:
        """The newest opset and IR version that it takes."""
        require("onnx", "Writing ONNX")
        opset = self.definition.opset
        if opset is None:
            return newest_versions(self._minor)
        if opset > newest_opset():
            raise UsageError(f"the installed onnx package knows opsets up to {newest_opset()}, not {opset}; upgrade it")
        return Versions(opset, lowest_ir_version(opset))

    @property
    def _minor(self) -> int | None:
        return self.definition.onnxruntime[1] if self.definition.onnxruntime else None

    def opset_for(self, model: Model) -> int:
        """A model keeps its opset if the target takes it."""
        wanted = model.opset or self.definition.opset or min(DEFAULT_OPSET, newest_opset())
        return max(min(wanted, self.newest.opset), OLDEST_OPSET)

    def file_objection(self, model: Model) -> str | None:
        for what, own, newest in zip(("opset", "IR version"), (model.opset, model.file_version), self.newest):
            if own is not None and own > newest:
                return f"the model has {what} {own}, and {self.name} takes up to {newest}"
        return None

    def computes(self, op: str) -> bool:
        from ...dialects.onnx.lowering import lowered_to

        own = self.newest and lowered_to(op)
        if own and self.has(own) and op not in self.definition.removed:
            return schema_of(own, self.newest.opset) is not None
        return self.has(op)

    def may_lower(self, node: Node) -> bool:
        """A target file may rule out a hub op, or some of its forms, by the hub's name for it."""
        own = self.definition.limits.get(node.op, {})
        return node.op not in self.definition.removed and not any(test(node) for _, test in tests_for(own))

    def lacks_kernel(self, node: Node, opset: int) -> bool:
        """Whether ONNX Runtime would have no kernel for a node's op at an opset, on any type."""
        return kernel_complaint(node, self._minor, opset) is NO_KERNEL

    def _lists(self, op: str) -> bool:
        return super()._lists(op) and (op not in _WRITTEN_LAST or super()._lists(_WRITTEN_LAST[op]))

    def _compile(self, op: str) -> _Tests:
        is_users_own = op in self.definition.ops and op.startswith("onnx.") and bool(domain_and_type(op)[0])

        def with_versions(tests: list[tuple[str, Check]]) -> list[tuple[str, Check]]:
            kept = [(cause, test) for cause, test in tests if cause != onnx_runtime_kernel.__name__]
            kernel = [(onnx_runtime_kernel.__name__, self._kernel)] if len(kept) < len(tests) else []
            return [("opset", self._opset), ("types", self._types), *kept, *([] if is_users_own else kernel)]

        return _Tests(*map(with_versions, super()._compile(op)))

    def _opset_of(self, node: Node) -> int | None:
        """The opset that the file will declare for a node; None if it is not one of ONNX's standard ops."""
        is_standard = OPSET in node.attrs and FUNCTION not in node.attrs and not domain_and_type(node.op)[0]
        return min(node[OPSET], self.newest.opset) if is_standard else None

    def _opset(self, node: Node) -> str | None:
        opset = self._opset_of(node)
        if opset is None or opset == node[OPSET]:
            return None
        if node[OPSET] > newest_opset():
            return f"has opset {node[OPSET]}, which the installed onnx package does not know; upgrade that"
        if schema_of(node.op, opset) is None:
            return f"does not exist at opset {opset}"
        return None if is_spelt_alike(node, opset) else f"has another form at opset {opset}"

    def _types(self, node: Node) -> str | None:
        for value in node.outputs if node.origin else ():
            if (declared := declared_dtype(value)) and value.dtype not in (declared, "unknown"):
                return f"gives {value.dtype}, but the file declares '{value.label}' as {declared}"
        opset = self._opset_of(node)
        schema = opset and schema_of(node.op, opset)
        for variable, values in typed_values(node, schema).items() if schema else ():
            dtypes = list(dict.fromkeys(value.dtype for value in values))
            if len(dtypes) > 1:
                return f"needs one element type, not {' and '.join(dtypes)}"
            if schema and dtypes[0] not in schema.types[variable]:
                return f"takes no {dtypes[0]} at opset {opset}"
        return None

    def _kernel(self, node: Node) -> str | None:
        return kernel_complaint(node, self._minor, self._opset_of(node))


class FaithfulOnnx(OnnxTarget):
    """For when the user names no target: the file keeps its versions, and its own nodes are taken as they are."""

    def opset_for(self, model: Model) -> int:
        return max(model.opset, OLDEST_OPSET) if model.opset else super().opset_for(model)

    def file_objection(self, model: Model) -> str | None:
        return None

    def objection(self, node: Node, final: bool = False) -> str | None:
        if node.origin is not None and OPSET in node.attrs:
            return None
        return super().objection(node, final) or self._kernel(node)

    def _opset_of(self, node: Node) -> int | None:
        return super()._opset_of(node) and node[OPSET]
