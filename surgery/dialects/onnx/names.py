"""How ONNX nodes are named in the graph, and what they carry besides their own attributes."""

from __future__ import annotations

OPSET = "_opset"  # the version of the node's domain that its model imports
SUBGRAPHS = "_subgraphs"  # the attribute that each of `Node.graphs` stands for
CAPTURES = "_captures"  # how many of the last operands are outer values that the subgraphs read, as their last inputs
FUNCTION = "_function"  # on a call of one of the model's functions: gives its body as a graph
NOTES = frozenset({OPSET, SUBGRAPHS, CAPTURES, FUNCTION})


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def op_name(domain: str, op_type: str) -> str:
    """`onnx.Conv`, or `onnx.com.microsoft.Attention` outside the default domain."""
    return ".".join(part for part in ("onnx", plain_domain(domain), op_type) if part)


def domain_and_type(op: str) -> tuple[str, str]:
    domain, _, op_type = op.removeprefix("onnx.").rpartition(".")
    return domain, op_type
