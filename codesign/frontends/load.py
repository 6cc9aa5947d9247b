"""Choosing the reader for a workload."""

from codesign.base.errors import InputError
from codesign.base.files import PathLike, as_path
from codesign.frontends.examples import example
from codesign.ir.storage import read_workload
from codesign.ir.workload import Workload


def load(source: PathLike) -> Workload:
    """Read a `.tflite` model, a loom `.json` graph, or `example:NAME`."""
    if isinstance(source, str) and source.startswith("example:"):
        return example(source.removeprefix("example:"))
    path = as_path(source)
    if path.suffix.lower() == ".json":
        return read_workload(path)
    if path.suffix.lower() == ".tflite":
        from codesign.frontends.tflite import read_tflite

        return read_tflite(path)
    raise InputError(
        f"{path}: a workload must be a .tflite file, a loom .json file or example:NAME"
    )
