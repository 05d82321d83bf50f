"""Writes surgery/formats/tensorflow/signatures.tsv from the op registries of two TensorFlow releases.

    python tools/generate_signatures.py OLD_PYTHON

This interpreter has the current TensorFlow, and OLD_PYTHON has 1.5, the oldest release that written graphs load in.
"""

from __future__ import annotations

import json
import subprocess
import sys
from dataclasses import replace

from surgery.formats.tensorflow.schema import parse
from surgery.formats.tensorflow.signatures import TABLE, Argument, OpSignature, from_op_def

DUMP = """
import sys, tensorflow as tf
try:
    from tensorflow.python.client import pywrap_tf_session as api
except ImportError:
    from tensorflow.python import pywrap_tensorflow as api
sys.stdout.buffer.write(tf.__version__.encode() + b" " + api.TF_GetBuffer(api.TF_GetAllOpList()))
"""
# Added between 0.9 and 1.5. Leaving them out lets a repaired graph from those years run where it came from.
ADDED_BEFORE_OLD = {
    *("Tidx", "Tshape", "Tperm", "Tdim", "Tmultiples", "Tpaddings", "Tlen"),
    *("dilations", "out_type", "output_type", "identical_element_shapes"),
}


def registry(python: str) -> tuple[str, dict[str, OpSignature]]:
    version, _, ops = subprocess.run([python, "-c", DUMP], stdout=subprocess.PIPE, check=True).stdout.partition(b" ")
    return version.decode(), {op.name: from_op_def(op) for op in parse("OpList", ops).op}


def merged(current: dict[str, OpSignature], old: dict[str, OpSignature]) -> dict[str, OpSignature]:
    added = {op: current[op].defaults.keys() - old[op].kinds.keys() for op in current.keys() & old.keys()}
    added_anywhere = set().union(*added.values())
    table = dict(old)
    for op, signature in current.items():
        recent = (added.get(op, added_anywhere) | ADDED_BEFORE_OLD) & signature.defaults.keys()
        removals = [version for version in (signature.removed_in, old.get(op, signature).removed_in) if version]
        table[op] = replace(signature, recent=frozenset(recent), removed_in=min(removals, default=None))
    return table


def row(op: str, signature: OpSignature) -> str:
    def arguments(items: tuple[Argument, ...]) -> str:
        return " ".join(f"{name}:{counter}{'*' if counter else ''}{type}" for name, type, counter in items)

    def attribute(name: str, kind: str) -> str:
        default = (
            "=" + json.dumps(signature.defaults[name], separators=(",", ":")) if name in signature.defaults else ""
        )
        return f"{'?' if name in signature.recent else ''}{name}:{kind}{default}"

    traits = ["stateful"] * signature.stateful + [f"<{signature.removed_in}"] * bool(signature.removed_in)
    attributes = [attribute(name, kind) for name, kind in signature.kinds.items()]
    return "\t".join([op, arguments(signature.inputs), arguments(signature.outputs), " ".join(traits), *attributes])


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    (version, current), (old_version, old) = registry(sys.executable), registry(sys.argv[1])
    rows = [row(op, signature) for op, signature in sorted(merged(current, old).items())]
    heading = f"# Written by tools/generate_signatures.py from TensorFlow {version} and {old_version} (Apache-2.0)."
    TABLE.write_text("\n".join([heading, *rows, ""]), "utf-8")


if __name__ == "__main__":
    main()
