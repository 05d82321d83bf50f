"""Writes surgery/targets/onnx/kernels.tsv and releases.tsv, by asking each release of ONNX Runtime what it takes.

python tools/onnxruntime_kernels.py PYTHON...

Each PYTHON has one release installed. Give one for every minor release. From 1.16 on a release lists its kernels; an
older one is given a model of one node for each kernel and type that 1.16 has.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from onnx import AttributeProto, defs, helper

from surgery.dialects.onnx.names import domain_and_type, op_name
from surgery.dialects.onnx.protos import code_of, dtype_named
from surgery.dialects.onnx.schemas import schema_of

FOLDER = Path(__file__).resolve().parents[1] / "surgery" / "targets" / "onnx"
USUAL_TYPES = ("float32", "uint8", "int64", "int32", "bool")
Kernel = tuple[str, int, str, str]  # the op, the opset of its version, a type variable and an element type

CHILD = """
import pickle, sys, onnxruntime
onnxruntime.set_default_logger_severity(4)
def error(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, onnxruntime.GraphOptimizationLevel(0)
    try:
        onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as problem:
        return str(problem)
    return ""
listed = getattr(onnxruntime.capi.onnxruntime_pybind11_state, "get_all_opkernel_def", list)()
kernels = [(k.domain, k.op_name, k.version_range, k.type_constraints) for k in listed if k.provider[:3] == "CPU"]
errors = [error(model) for model in pickle.load(sys.stdin.buffer)]
pickle.dump((onnxruntime.__version__, kernels, errors), sys.stdout.buffer)
"""


def ask(python: str, models: list[bytes]) -> Any:
    return pickle.loads(subprocess.check_output([python, "-c", CHILD], input=pickle.dumps(models, 4)))


def one_node(op: str, opset: int, types: dict[str, str], ir_version: int = 4) -> bytes:
    """Its attributes make no sense, but a missing kernel is reported before they are read."""
    schema, (_, op_type) = schema_of(op, opset), domain_and_type(op)
    assert schema is not None
    operands = [formal for formal in schema.inputs if not formal.is_optional or formal.variable in types]
    operands = list(schema.inputs[: schema.inputs.index(operands[-1]) + 1]) if operands else []
    inputs = [
        helper.make_tensor_value_info(f.name, code_of(types.get(f.variable) or usual(schema.types[f.variable])), None)
        for f in operands
    ]
    results = [formal.name + "_result" for formal in schema.outputs if not formal.is_optional] or ["result"]
    node = helper.make_node(op_type, [formal.name for formal in operands], results)
    dummies = {AttributeProto.INT: 1, AttributeProto.INTS: [1], AttributeProto.STRING: "LEFT"}
    for name, attribute in defs.get_schema(op_type, opset).attributes.items():
        if attribute.required and int(attribute.type) in dummies:
            node.attribute.append(helper.make_attribute(name, dummies[int(attribute.type)]))
    graph = helper.make_graph([node], "probe", inputs, list(map(helper.make_empty_tensor_value_info, results)))
    imports = [helper.make_opsetid("", max(opset, 7))]
    return helper.make_model(graph, opset_imports=imports, ir_version=ir_version).SerializeToString()


def usual(dtypes: Any) -> str:
    return next((dtype for dtype in USUAL_TYPES if dtype in dtypes), min(dtypes))


def listed_kernels(rows: Any) -> Iterator[Kernel]:
    """Outside the standard domain, only that the op has some kernel is kept."""
    for domain, op_type, (first, last), constraints in rows:
        op = op_name(domain, op_type)
        if domain:
            yield op, 0, "", ""
            continue
        schemas = [schema_of(op, opset) for opset in range(7, defs.onnx_opset_version() + 1)]
        for since in {schema.since for schema in schemas if schema}:
            if first == since or first < since <= last < 1000:
                yield op, since, "", ""
                yield from ((op, since, v, dtype_named(name)) for v, names in constraints.items() for name in names)


def probed_kernels(python: str, opset: int, later: set[Kernel]) -> set[Kernel]:
    candidates = sorted(kernel for kernel in later if kernel[1] <= opset)
    probes = {}
    for op, since, variable, dtype in candidates:
        if (schema := schema_of(op, since) if since else None) and dtype != "variant":
            others = {formal.variable for formal in schema.inputs if not formal.is_optional}
            fits = {v: {k[3] for k in candidates if k[:3] == (op, since, v)} or schema.types[v] for v in others}
            types = {**{v: usual(fits[v]) for v in others}, **({variable: dtype} if variable else {})}
            probes[op, since, variable, dtype] = one_node(op, since, types)
    errors = ask(python, list(probes.values()))[2]
    return set(candidates) - {kernel for kernel, error in zip(probes, errors) if "NOT_IMPLEMENTED" in error}


def main() -> None:
    opsets, ir_versions = range(7, defs.onnx_opset_version() + 1), range(4, 20)
    probes = [one_node("onnx.Abs", opset, {}) for opset in opsets]
    probes += [one_node("onnx.Abs", 11, {}, ir_version) for ir_version in ir_versions]
    answers = {
        int(found[0].split(".")[1]): (python, found) for python in sys.argv[1:] for found in [ask(python, probes)]
    }
    releases, holders, kernels = [], dict[Kernel, list[int]](), set[Kernel]()
    for minor, (python, (_, rows, errors)) in sorted(answers.items(), reverse=True):
        opset = max(number for number, error in zip(opsets, errors) if not error)
        ir_version = max(number for number, error in zip(ir_versions, errors[len(opsets) :]) if not error)
        releases.append(f"1.{minor}\t{opset}\t{ir_version}\n")
        kernels = set(listed_kernels(rows)) if rows else probed_kernels(python, opset, kernels)
        for kernel in kernels:
            holders.setdefault(kernel, []).append(minor)
    (FOLDER / "releases.tsv").write_text("# Release, newest opset, newest IR version\n" + "".join(releases[::-1]))
    lines = [
        "# Written by tools/onnxruntime_kernels.py. Op, the opset of its version, type variable, first and last minor\n"
        "# release (none if the newest has it), element types. A line with no variable stands for the op itself.\n"
    ]
    spans = {kernel: (min(own), "" if max(own) == max(answers) else str(max(own))) for kernel, own in holders.items()}
    rows = sorted((*kernel[:3], *span, kernel[3]) for kernel, span in spans.items())
    for key, group in groupby(rows, lambda row: row[:5]):
        lines.append("\t".join([*map(str, key), " ".join(row[5] for row in group)]).removeprefix("onnx.") + "\n")
    (FOLDER / "kernels.tsv").write_text("".join(lines))


if __name__ == "__main__":
    main()
