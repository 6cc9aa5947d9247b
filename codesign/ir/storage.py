"""Workloads on disk: a loom graph in JSON, with its constants in a `.npz` file beside it."""

from pathlib import Path
from typing import Any

from codesign.base.arrays import Array, npz_bytes, read_arrays
from codesign.base.errors import InputError
from codesign.base.files import check_destination, inside, json_bytes, read_json
from codesign.ir import loom
from codesign.ir.validate import parse_graph
from codesign.ir.workload import Workload


def read_workload(path: Path) -> Workload:
    graph = parse_graph(read_json(path), str(path))
    tags = (tensor.tags.get(loom.CONSTANT) for tensor in graph.tensors.values())
    files = sorted({tag["file"] for tag in tags if tag})
    if len(files) > 1:
        raise InputError(f"{path}: its constants must share one data file, not {files}")
    data: Array | dict[str, Array] = {}
    if files:
        data = read_arrays(inside(path.parent, files[0], str(path)))
    if not isinstance(data, dict):
        raise InputError(f"{path}: its data file {files[0]} must be a .npz file")
    return Workload(str(path), graph, data)


def graph_document(workload: Workload, data_file: str) -> dict[str, Any]:
    """The graph as JSON, with each Constant tag naming `data_file`."""
    document = workload.graph.to_json()
    for position, node in enumerate(document["nodes"]):
        if tag := node.get("tags", {}).get(loom.CONSTANT):
            tags = node["tags"] | {loom.CONSTANT: tag | {"file": data_file}}
            document["nodes"][position] = node | {"tags": tags}
    return document


def workload_files(workload: Workload, path: Path) -> dict[Path, bytes]:
    check_destination(path, ".json")
    data_path = path.with_suffix(".data.npz")
    files = {data_path: npz_bytes(dict(sorted(workload.data.items())))} if workload.data else {}
    return files | {path: json_bytes(graph_document(workload, data_path.name))}
