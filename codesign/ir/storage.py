"""Reading a workload: a loom graph in JSON, with its constants in a `.npz` file beside it."""

from pathlib import Path

from codesign.base.arrays import Array, read_arrays
from codesign.base.errors import InputError
from codesign.base.files import inside, read_json
from codesign.ir import loom
from codesign.ir.dims import Dims
from codesign.ir.loom import LoomGraph
from codesign.ir.validate import concrete, valid_graph
from codesign.ir.workload import Workload


def read_workload(path: Path, dims: Dims | None = None, *, is_parent: bool = False) -> Workload:
    """Return the workload in a JSON file, with its symbolic sizes set by `dims`."""
    with valid_graph(read_json(path), str(path)) as graph:
        return with_data(concrete(graph, dims or Dims(None), str(path)), path, is_parent=is_parent)


def with_data(graph: LoomGraph, path: Path, *, is_parent: bool = False) -> Workload:
    """Return the graph that was read from `path` as a workload, with the data that it names."""
    tags = (tensor.tags.get(uri) for tensor in graph.tensors.values() for uri in loom.DATA_TAGS)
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
        parent = read_workload(inside(path.parent, parents[0], str(path)), is_parent=True)
    return Workload(str(path), graph, data, parent)
