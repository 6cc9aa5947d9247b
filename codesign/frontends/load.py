"""Choosing the reader for a workload."""

import os
from collections.abc import Mapping, Sequence

from codesign.base.errors import InputError, check_choice
from codesign.base.files import PathLike, as_path
from codesign.base.memory import uncollected
from codesign.base.plugins import load_installed
from codesign.frontends.examples import example
from codesign.frontends.onnx.translate import read_onnx
from codesign.frontends.scalesim import read_topology
from codesign.ir.dims import Dims
from codesign.ir.storage import read_workload
from codesign.ir.workload import Workload

ROUNDINGS = ("litert", "micro")

# Such a file can hold a program, so it is never opened. These lines give one that can be read.
_FROM_TORCH = """it may hold code, so it is not opened. With your model loaded in PyTorch:
  import codesign as cd
  cd.from_torch(model, example_inputs).save("model.json")"""
_FROM_KERAS = """it may hold code, so it is not opened. With Keras and TensorFlow:
  import keras, pathlib, tensorflow as tf
  converter = tf.lite.TFLiteConverter.from_keras_model(keras.models.load_model({path!r}))
  pathlib.Path("model.tflite").write_bytes(converter.convert())"""
_EXPORTS = dict.fromkeys((".pt", ".pth", ".pt2", ".ckpt"), _FROM_TORCH)
_EXPORTS |= dict.fromkeys((".keras", ".h5", ".hdf5"), _FROM_KERAS)


@uncollected()
def load(
    source: PathLike, *, dims: Mapping[str, int] | None = None, rounding: str = "litert"
) -> Workload:
    """Read a `.tflite` or `.onnx` model, a loom `.json` graph, a SCALE-Sim `.csv` topology, or
    `example:NAME`. `dims` gives its symbolic sizes. With the `rounding` "micro", a TFLite model
    gives TFLite Micro's integers."""
    check_rounding(rounding, [source])
    return read(source, Dims(dims), rounding)


def check_rounding(rounding: str, sources: Sequence[object]) -> None:
    """Refuse a rounding that is unknown, or that is for none of the sources."""
    check_choice("rounding", rounding, ROUNDINGS)
    if rounding != ROUNDINGS[0] and not any(map(_is_tflite, sources)):
        raise InputError(f"the rounding {rounding!r} is only for reading a .tflite file")


def _is_tflite(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and as_path(source).suffix.lower() == ".tflite"


def read(source: PathLike, sizes: Dims, rounding: str) -> Workload:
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
    if suffix in _EXPORTS:
        raise InputError(f"{path}: {_EXPORTS[suffix].format(path=str(path))}")
    if suffix != ".tflite":
        raise InputError(
            f"{path}: a workload must be a .tflite, .onnx, loom .json or SCALE-Sim .csv file, "
            "or example:NAME"
        )
    from codesign.frontends.tflite import read_tflite

    return read_tflite(path, sizes, micro=rounding == "micro")
