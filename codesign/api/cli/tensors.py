"""The files of `--inputs`, `--tensor` and `--outputs`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from codesign.base.arrays import npy_bytes, npz_bytes, read_arrays
from codesign.base.errors import InputError, check_choice, located
from codesign.base.files import as_path, check_destination, write_files
from codesign.frontends.einsum import as_input
from codesign.frontends.tensor_files import FROSTT, MATRIX_MARKET, text_of
from codesign.ir.kernels.base import require
from codesign.ir.samples import Inputs, Outputs, Samples, only_input
from codesign.ir.sparse.convert import densified
from codesign.ir.sparse.tensor import MAX_STORED
from codesign.ir.workload import Workload

_LISTED = (MATRIX_MARKET, FROSTT)


def tensor_files(arguments: Namespace) -> dict[str, str]:
    files: dict[str, str] = {}
    for name, file, _ in arguments.tensor:
        require(name not in files, f"--tensor gives {name} twice")
        files[name] = file
    return files


def read_inputs(arguments: Namespace, workload: Workload) -> Inputs:
    """Also checks where the outputs will go, so that a slip there costs no simulation."""
    specs, files, given = workload.inputs, tensor_files(arguments), dict[str, Any]()
    has_format = any(format for _, _, format in arguments.tensor)
    require(not has_format, "an input's format is its workload's")
    if arguments.inputs is not None:
        listed = as_path(arguments.inputs).suffix.lower() in _LISTED
        arrays = None if listed else read_arrays(as_path(arguments.inputs))
        if isinstance(arrays, dict):
            given = arrays
        else:
            unnamed = {name: spec for name, spec in specs.items() if name not in files}
            with located(arguments.inputs):
                name = only_input(unnamed, compressed=listed)
            given[name] = as_input(arguments.inputs, name, specs[name]) if listed else arrays
    for name, file in files.items():
        check_choice("input", name, specs)
        given[name] = as_input(file, name, specs[name])
    places = [*filter(None, [arguments.inputs]), *files.values()]
    with located(", ".join(places)):
        batched = bool(places) and Samples.of(given, specs).batched
    if arguments.outputs is not None:
        _check_outputs(as_path(arguments.outputs), workload, batched)
    return given if places else None


def _check_outputs(path: Path, workload: Workload, batched: bool) -> None:
    specs = list(workload.outputs.values())
    check_destination(path, *((".npz",) if len(specs) > 1 else (".npy", ".npz", *_LISTED)))
    with located(str(path)):
        if path.suffix in _LISTED:
            require(not batched, "it can hold only one sample")
            if path.suffix != FROSTT and len(specs[0].shape) > 2:
                raise InputError(f"{specs[0]} is no matrix; use {FROSTT}")
        elif large := [spec for spec in specs if spec.size > MAX_STORED]:
            raise InputError(f"{large[0]} is too large to be dense; use {' or '.join(_LISTED)}")


def write_outputs(arguments: Namespace, workload: Workload, outputs: Outputs) -> None:
    if arguments.outputs is None:
        return
    path = as_path(arguments.outputs)
    named = outputs if isinstance(outputs, dict) else dict.fromkeys(workload.outputs, outputs)
    if path.suffix in _LISTED:
        write_files({path: text_of(next(iter(named.values())), path.suffix)})
        return
    arrays: dict[str, Any] = {
        name: list(map(densified, each)) if isinstance(each, list) else densified(each)
        for name, each in named.items()
    }
    write_files({path: npz_bytes(arrays) if path.suffix == ".npz" else npy_bytes(*arrays.values())})
