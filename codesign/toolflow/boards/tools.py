"""Finding LiteX and the cross-compiler, and running a project's scripts with them."""

import sys
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from codesign.base.errors import ToolError
from codesign.base.tools import run_tool
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.target import Target
from codesign.rtl.generate import TOP, accelerator_verilog
from codesign.toolflow.boards.litex_project import firmware
from codesign.toolflow.boards.project import FOLDER, soc_files

_PACKAGES = "litex", "litedram", "litex-boards", "migen", "pythondata-cpu-vexriscv"


def find_litex() -> str:
    try:
        return ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    except PackageNotFoundError as missing:
        remedy = "run `pip install '.[boards]'` in a clone of codesign"
        raise ToolError(f"{missing.name} was not found; {remedy}") from None


def find_cross_compiler() -> str:
    """Return the version of the compiler that firmware.py uses, if it has its C library."""
    if (compiler := firmware.find_compiler()) is None:
        raise ToolError(f"no RISC-V compiler was found: {firmware.REMEDY}")
    if not Path(run_tool([compiler, "-print-file-name=picolibc.specs"]).strip()).is_absolute():
        raise ToolError(f"{compiler} has no picolibc: {firmware.REMEDY}")
    return run_tool([compiler, "--version"]).splitlines()[0]


def system_sources(hardware: Hardware | None, target: Target) -> dict[str, str]:
    verilog = {f"{TOP}.v": accelerator_verilog(hardware)} if hardware else {}
    return soc_files(hardware, target) | verilog


def run_scripts(files: Mapping[str, str], folder: Path, *commands: str) -> Path:
    """Write a project's files into the folder, run its scripts, and return their build folder."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    for command in commands:
        run_tool([sys.executable, *command.split()], cwd=folder / FOLDER)
    return folder / FOLDER / "build"
