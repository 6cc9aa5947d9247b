"""What the synthesis tools make of a design."""

from dataclasses import asdict, dataclass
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
from codesign.toolflow.synth.place import find_placer, place
from codesign.toolflow.synth.tools import find_tool
from codesign.toolflow.synth.yosys import Netlist, synthesise


@dataclass(frozen=True)
class Synthesis:
    """`fmax_mhz` and `critical_path` are None unless it was placed."""

    luts: int
    ffs: int
    dsps: int
    brams: float
    fmax_mhz: float | None
    critical_path: dict[str, Any] | None
    cells: dict[str, int]
    tool: str
    logs: list[str]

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
    netlist = netlist_of(hardware, target)
    used: dict[str, Any] = netlist.used.rounded()
    for name, capacity in target.capacity.items():
        if used[name] > capacity:
            notice(f"it takes {name}={used[name]:,}, but {target.name} has {capacity:,.12g}")
    found = {**used, "cells": netlist.cells, "tool": netlist.tool, "logs": [str(netlist.log)]}
    if not placed:
        return Synthesis(fmax_mhz=None, critical_path=None, **found)
    with progress(f"placing and routing on the {target.part} with nextpnr"):
        routed = place(netlist, target)
    if routed.fmax_mhz < target.clock_mhz:
        notice(f"it misses the {target.clock_mhz:g} MHz that its latency_us assumes")
    found["logs"].append(str(routed.log))
    return Synthesis(fmax_mhz=routed.fmax_mhz, critical_path=routed.critical_path, **found)
