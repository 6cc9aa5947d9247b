"""Choosing the reader for a workload."""

from collections.abc import Mapping

from codesign.base.errors import InputError
from codesign.base.files import PathLike, as_path
from codesign.base.memory import uncollected
from codesign.base.plugins import load_installed
from codesign.frontends.examples import example
from codesign.frontends.onnx.translate import read_onnx
from codesign.frontends.scalesim import read_topology
from codesign.ir.dims import Dims
from codesign.ir.storage import read_workload
from codesign.ir.workload import Workload


@uncollected()
def load(source: PathLike, *, dims: Mapping[str, int] | None = None) -> Workload:
    """Read a `.tflite` or `.onnx` model, a loom `.json` graph, a SCALE-Sim `.csv` topology, or
    `example:NAME`. `dims` gives its symbolic sizes."""
    return read(source, Dims(dims))


def read(source: PathLike, sizes: Dims) -> Workload:
    load_installed()
    if isinstance(source, str) and source.startswith("example:"):
        return example(source.removeprefix("example:"), sizes)
    path = as_path(source)
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return read_onnx(path, sizes)
    if suffix in (".csv", ".tsv"):
        return read_topology(path, sizes)
    if suffix == ".json":
        return read_workload(path, sizes)
    if suffix != ".tflite":
        raise InputError(
            f"{path}: a workload must be a .tflite, .onnx, loom .json or SCALE-Sim .csv file, "
            "or example:NAME"
        )
    sizes.check_used(str(path))
    from codesign.frontends.tflite import read_tflite

    return read_tflite(path)
