"""Workloads on disk: a loom graph in JSON, with its constants in a `.npz` file beside it."""

from pathlib import Path
from typing import Any

from codesign.base.arrays import Array, npz_bytes, read_arrays
from codesign.base.errors import InputError
from codesign.base.files import check_destination, inside, json_bytes, read_json
from codesign.ir import loom
from codesign.ir.dialect import Dialect
from codesign.ir.dims import Dims
from codesign.ir.loom import LoomGraph
from codesign.ir.parent import Parent
from codesign.ir.validate import concrete, valid_graph
from codesign.ir.workload import Workload

_WITH_DATA = loom.CONSTANT, loom.DEFAULT


def read_workload(
    path: Path, dims: Dims | None = None, dialect: Dialect | None = None, *, is_parent: bool = False
) -> Workload:
    """Symbolic sizes are lowered with `dims`."""
    with valid_graph(read_json(path), str(path), dialect) as graph:
        return with_data(concrete(graph, dims or Dims(None), str(path)), path, is_parent=is_parent)


def with_data(graph: LoomGraph, path: Path, *, is_parent: bool = False) -> Workload:
    """The graph's data lies beside `path`."""
    tags = (tensor.tags.get(uri) for tensor in graph.tensors.values() for uri in _WITH_DATA)
    files = {tag["file"] for tag in tags if tag}
    parents = sorted(file for file in files if file.endswith(".json"))
    archives = sorted(files.difference(parents))
    if len(archives) > 1:
        raise InputError(f"{path}: its constants must share one data file, not {archives}")
    if len(parents) > (not is_parent):
        raise InputError(f"{path}: constants may come from one other graph, which names no third")
    data: Array | dict[str, Array] = {}
    if archives:
        data = read_arrays(inside(path.parent, archives[0], str(path)))
    if not isinstance(data, dict):
        raise InputError(f"{path}: its data file {archives[0]} must be a .npz file")
    parent = None
    if parents:
        parent = Parent(read_workload(inside(path.parent, parents[0], str(path)), is_parent=True))
    return Workload(str(path), graph, data, parent)


def graph_document(workload: Workload, data_file: str, parent_file: str) -> dict[str, Any]:
    """The graph as JSON, with each Constant or Default tag naming the file that it comes from."""
    document = workload.graph.to_json()
    for position, node in enumerate(document["nodes"]):
        for uri in node.get("tags", {}).keys() & _WITH_DATA:
            given = node["id"] in workload.inherited or node["id"] in workload.borrowed
            tags = node["tags"] | {
                uri: node["tags"][uri] | {"file": parent_file if given else data_file}
            }
            document["nodes"][position] = node | {"tags": tags}
    return document


def workload_files(workload: Workload, path: Path) -> dict[Path, bytes]:
    """With those of its parent, if it has one."""
    check_destination(path, ".json")
    parent_path, files = path.with_suffix(".float.json"), {}
    if workload.parent and workload.needs_parent:
        files = workload_files(workload.parent.workload, parent_path)
    return files | own_files(workload, path, parent_path.name)


def own_files(workload: Workload, path: Path, parent_file: str) -> dict[Path, bytes]:
    data_path = path.with_suffix(".data.npz")
    files = {data_path: npz_bytes(dict(sorted(workload.data.items())))} if workload.data else {}
    return files | {path: json_bytes(graph_document(workload, data_path.name, parent_file))}
