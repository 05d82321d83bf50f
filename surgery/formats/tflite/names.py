"""A name of its own for every tensor. OpenVINO, and tools that look tensors up by name, refuse a file without."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from .subgraph_writer import Subgraph


def name_tensors(subgraphs: Sequence[Subgraph]) -> None:
    """Name what has no name, or shares one within its subgraph. New names are short, since firmware stores them."""
    taken = {tensor.get("name") for subgraph in subgraphs for tensor in subgraph.table["tensors"]}
    taken.update(label for subgraph in subgraphs for label in subgraph.ports)
    fresh = (name for number in count() if (name := f"t{number}") not in taken)
    for subgraph in subgraphs:
        tensors = subgraph.table["tensors"]
        labels = {index: label for label, index in subgraph.ports.items()} if subgraph.is_entry else {}
        seen = {""}
        for index in dict.fromkeys([*labels, *range(len(tensors))]):  # ports first, so that they keep their names
            for name in (tensors[index].get("name", ""), labels.get(index, "")):
                if name not in seen:
                    break
            else:
                name = next(fresh)
            tensors[index]["name"] = name
            seen.add(name)
