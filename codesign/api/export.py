"""A software schedule as a folder that needs nothing of ours."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codesign.base.arrays import Array, npz_bytes
from codesign.base.files import check_own_folder, write_files
from codesign.base.version import VERSION
from codesign.gpu.program import CudaCode
from codesign.software import launcher
from codesign.software.cpu.compiler import flags_to_try
from codesign.software.cpu.program import CpuCode
from codesign.software.launcher.batches import Ports
from codesign.software.launcher.exported import FORMAT, SOURCES, TABLE, WEIGHTS, library_name

LAUNCHER = "codesign_launcher"
_TEMPLATES = Path(__file__).with_name("export_templates")


def model_files(
    code: CpuCode | CudaCode, ports: Ports, outputs: Mapping[str, Array]
) -> dict[str, bytes]:
    """Return the files that are a model's own, by name. `outputs` has those that are constants."""
    constants, backend = (
        {**code.constants, **outputs},
        "cpu" if isinstance(code, CpuCode) else "cuda",
    )
    # A tensor's key is a user's text, which the name of an archive's member cannot always hold.
    members = {key: f"constant{number}" for number, key in enumerate(constants)}
    table: dict[str, Any] = {"format": FORMAT, "codesign": VERSION, "backend": backend}
    for side in ("inputs", "outputs"):
        table[side] = {name: port._asdict() for name, port in getattr(ports, side).items()}
    table |= {"batch": ports.batch, "constants": members}
    table["kernels"] = [kernel._asdict() for kernel in code.kernels]
    files = {
        SOURCES[backend]: (source := code.source.encode()),
        WEIGHTS: npz_bytes({members[key]: array for key, array in constants.items()}),
    }
    if isinstance(code, CpuCode):
        table["flags"] = flags_to_try()
        if code.is_for_this_machine:
            files[library_name(source)] = code.compiled().read_bytes()
    return files | {TABLE: json.dumps(table, indent=1).encode()}


def launcher_files() -> dict[str, bytes]:
    """Return the launcher's own files, as a package that stands beside a model."""
    files = sorted(Path(launcher.__file__).parent.glob("*.py"))
    return {f"{LAUNCHER}/{file.name}": file.read_bytes() for file in files}


def write_export(folder: Path, own: Mapping[str, bytes]) -> list[Path]:
    """Write a model's own files, with all that runs them."""
    fixed = {name: (_TEMPLATES / f"{name}.in").read_bytes() for name in ("README.md", "model.py")}
    files = {
        folder / name: content for name, content in {**launcher_files(), **fixed, **own}.items()
    }
    check_own_folder(folder, files, [LAUNCHER], "an export")
    return write_files(files)
