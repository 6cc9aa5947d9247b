"""What the synthesis tools make of a design."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from codesign.base.errors import InputError
from codesign.base.files import check_destination, write_files
from codesign.base.progress import notice, progress
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.family import ECP5
from codesign.hardware.fpga.target import Target
from codesign.rtl.generate import TOP, accelerator_verilog
from codesign.toolflow.synth.netlist import simulation_netlist
from codesign.toolflow.synth.place import CONFIGURATION, find_placer, place
from codesign.toolflow.synth.tools import find_tool
from codesign.toolflow.synth.yosys import Netlist, synthesise


@dataclass(frozen=True)
class Synthesis:
    """`fmax_mhz` and `critical_path` are None unless it was placed.

    `bitstream` is the path of a whole system's, in the cache.
    """

    luts: int
    ffs: int
    dsps: int
    brams: float
    fmax_mhz: float | None
    critical_path: dict[str, Any] | None
    cells: dict[str, int]
    tool: str
    logs: list[str]
    bitstream: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def netlist_of(hardware: Hardware, target: Target) -> Netlist:
    find_tool("yosys")
    verilog = accelerator_verilog(hardware)
    with progress(f"synthesising for {target.family.name} with Yosys"):
        return synthesise(verilog, TOP, target.family)


def write_netlist(hardware: Hardware, target: Target, path: Path) -> None:
    check_destination(path, ".v")
    if target.family is not ECP5:
        raise InputError(f"only ECP5 netlists can be simulated, and this is for {target.name}")
    netlist = netlist_of(hardware, target)
    with progress("writing the netlist"):
        write_files({path: simulation_netlist(netlist).encode()})


def synthesis(hardware: Hardware, target: Target, *, placed: bool) -> Synthesis:
    if placed:
        find_placer(target)
    return _synthesis(netlist_of(hardware, target), target, placed)


def system_synthesis(hardware: Hardware | None, target: Target, *, placed: bool) -> Synthesis:
    """Return the same for the whole SoC of the target's board."""
    from codesign.toolflow.boards.bitstream import generated_system, packed, system_netlist
    from codesign.toolflow.boards.project import litex_board

    litex_board(target, "--system")
    find_tool("yosys")
    if placed:
        find_placer(target)
        find_tool("ecppack")
    netlist = system_netlist(generated := generated_system(hardware, target), target)
    if not placed:
        return _synthesis(netlist, target, placed)
    found = _synthesis(netlist, target, placed, (generated / "top.lpf").read_text(encoding="utf-8"))
    with progress("packing the bitstream"):
        return replace(found, bitstream=str(packed(Path(found.logs[-1]).with_name(CONFIGURATION))))


def _synthesis(
    netlist: Netlist, target: Target, placed: bool, pins: str | None = None
) -> Synthesis:
    used: dict[str, Any] = netlist.used.rounded()
    for name, capacity in target.capacity.items():
        if used[name] > capacity:
            notice(f"it takes {name}={used[name]:,}, but {target.name} has {capacity:,.12g}")
    found = {**used, "cells": netlist.cells, "tool": netlist.tool, "logs": [str(netlist.log)]}
    if not placed:
        return Synthesis(fmax_mhz=None, critical_path=None, **found)
    with progress(f"placing and routing on the {target.part} with nextpnr"):
        routed = place(netlist, target, pins)
    if routed.fmax_mhz < target.clock_mhz:
        risk = ", so its bitstream may not work" if pins else ""
        notice(f"it misses the {target.clock_mhz:g} MHz that its latency_us assumes{risk}")
    found["logs"].append(str(routed.log))
    return Synthesis(fmax_mhz=routed.fmax_mhz, critical_path=routed.critical_path, **found)
