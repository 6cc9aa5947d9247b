"""The files of a board's project, which go into the folder `board` of a bundle."""

import math
import sys
import sysconfig
from pathlib import Path
from typing import Any

from codesign.base.errors import InputError
from codesign.base.files import json_bytes
from codesign.base.numbers import round_up
from codesign.base.progress import notice
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.boards import Board
from codesign.hardware.fpga.bus import PAGE_BYTES
from codesign.hardware.fpga.ecp5_part import nextpnr_options
from codesign.hardware.fpga.family import ECP5
from codesign.hardware.fpga.target import Target
from codesign.rtl.verilog import to_verilog
from codesign.schedule.host_work import host_cycles
from codesign.schedule.program import HostCall, Program
from codesign.toolflow.boards.bridges import Subsystem
from codesign.toolflow.boards.litex_project.client import BAUD
from codesign.toolflow.bundle.files import make_word, pack_dsps_script
from codesign.toolflow.bundle.template import filled

FOLDER = "board"
SETTINGS, SETTINGS_FORMAT = f"{FOLDER}/settings.json", 1
MEMORY_ADDRESS = 0x4000_0000  # of the DRAM, as a LiteX board's processor sees it

_HERE = Path(__file__).parent
_OF_THE_SOC = "soc.py", "firmware.py", "monitor.c", "monitor.h", "monitor.ld"
_OF_THE_DRIVER = "firmware.py", "monitor.h", "entry.c", "driver.ld"


def litex_board(target: Target, option: str) -> Board:
    """Return the target's board, or raise that the option needs one with a LiteX system."""
    if target.board and target.board.is_litex:
        return target.board
    cause = "whose Zynq only AMD's tools can model" if target.board else "which is no board"
    raise InputError(
        f"{option} needs a LiteX board, such as --target ulx3s-85f or arty-a7-100; "
        f"this is for {target.name}, {cause}"
    )


def soc_files(hardware: Hardware | None, target: Target) -> dict[str, str]:
    """Return all that a LiteX system is made from but for the accelerator's own Verilog."""
    assert target.board is not None
    subsystem = Subsystem(hardware.bus if hardware else None, target.board)
    return _copies("litex_project", *_OF_THE_SOC) | {
        f"{FOLDER}/subsystem.v": to_verilog(subsystem, "subsystem"),
        SETTINGS: json_bytes(_settings(hardware, target)).decode(),
    }


def driver_project(program: Program, hardware: Hardware | None, target: Target) -> dict[str, str]:
    """Return what turns a bundle's driver into a program for a LiteX system."""
    own = {"driver_address": driver_address(program), "cycles": rough_cycles(program, target)}
    settings = json_bytes(_settings(hardware, target) | own).decode()
    return _copies("litex_project", *_OF_THE_DRIVER) | {SETTINGS: settings}


def driver_address(program: Program) -> int:
    return int(MEMORY_ADDRESS + round_up(program.image.size, PAGE_BYTES))


def check_memory(program: Program, target: Target) -> None:
    if target.board and program.image.size >= target.board.memory_bytes:
        sizes = f"{program.image.size:,} bytes, but {target.name} has {target.board.memory_bytes:,}"
        raise InputError(f"the memory image takes {sizes}")


def rough_cycles(program: Program, target: Target) -> int:
    """Return about how long a first sample takes, conversions included, for a time-out."""
    calls = (phase for phase in program.phases if isinstance(phase, HostCall))
    hosted = (host_cycles(c.kernel, tuple(s for _, s in c.operands), target.host) for c in calls)
    starts = len(program.first_launches) * target.host.start_cycles
    return program.cycles + math.ceil(sum(hosted) + starts)


def board_files(
    program: Program, hardware: Hardware | None, target: Target, design: str
) -> dict[str, bytes]:
    """Return what the target's board adds to a bundle, by file name."""
    assert target.board is not None
    try:
        check_memory(program, target)
    except InputError as error:  # only an all-software design can be on a front with so much
        notice(f"{design} gets no project for its board: {error}")
        return {}
    files, is_ecp5 = _copies("", "tensors.py"), target.family is ECP5
    if target.board.is_litex:
        files |= soc_files(hardware, target) | driver_project(program, hardware, target)
        files |= _copies("litex_project", "client.py") | (pack_dsps_script() if is_ecp5 else {})
        makefile = "trellis.mk" if is_ecp5 else "vivado.mk"
        templates = {"README.md": "litex.md", "Makefile": "litex.mk", "bitstream.mk": makefile}
    else:
        files |= _copies("pynq_project", "overlay.py", "hooks.c")
        files[SETTINGS] = json_bytes(_settings(hardware, target)).decode()
        templates = {"README.md": "pynq.md"}
        templates |= {"block_design.tcl": "block_design.tcl"} if hardware else {}
    values = {
        "design": design,
        "part": target.part,
        "clock_mhz": f"{target.clock_mhz:g}",
        "ecp5_options": " ".join(nextpnr_options(target.part)) if is_ecp5 else "",
        "ecp5_synthesis": ECP5.synthesis,
        "python": make_word(sys.executable),
        "scripts": make_word(sysconfig.get_path("scripts")),
    }
    for name, template in templates.items():
        files[f"{FOLDER}/{name}"] = filled(_HERE / "templates" / template, **values)
    return {name: text.encode() for name, text in sorted(files.items())}


def _settings(hardware: Hardware | None, target: Target) -> dict[str, Any]:
    assert target.board is not None
    litex = {
        "baud": BAUD,
        "memory_address": MEMORY_ADDRESS,
        "memory_bytes": target.board.memory_bytes,
    }
    return {
        "format": SETTINGS_FORMAT,
        "board": target.board.name,
        "clock_mhz": target.clock_mhz,
        **(litex if target.board.is_litex else {}),
        "identity": hardware.identity if hardware else None,
    }


def _copies(source: str, *names: str) -> dict[str, str]:
    return {f"{FOLDER}/{n}": (_HERE / source / n).read_text(encoding="utf-8") for n in names}
