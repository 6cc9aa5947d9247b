"""Place and route with nextpnr, cached by content."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codesign.base.cache import cached
from codesign.base.errors import InputError
from codesign.base.files import digest
from codesign.base.tools import run_tool
from codesign.hardware.fpga.ecp5_part import EXAMPLE, nextpnr_options
from codesign.hardware.fpga.family import ECP5
from codesign.hardware.fpga.target import Target
from codesign.toolflow.synth import pack_dsps
from codesign.toolflow.synth.tools import Tool, find_tool
from codesign.toolflow.synth.yosys import NETLIST, Netlist

CONFIGURATION = "top.config"  # beside the log


@dataclass(frozen=True)
class Routed:
    log: Path
    fmax_mhz: float
    critical_path: dict[str, Any]


def find_placer(target: Target) -> Tool:
    """Says at once, and not after synthesis, if the target cannot be placed."""
    if target.family is not ECP5:
        other = "ulx3s-85f" if target.board else "ecp5-85f"
        raise InputError(
            f"only ECP5 designs can be placed, and this one is for {target.name}; explore with "
            f"--target {other}, or use the Vivado script that `build` writes"
        )
    if not target.part:
        raise InputError(f"the target {target.name} needs a device.part, such as {EXAMPLE}")
    return find_tool("nextpnr-ecp5")


def place(netlist: Netlist, target: Target, pins: str | None = None) -> Routed:
    """Place and route it, and with the text of an LPF file for its `pins`, write a configuration.

    With no pins, only the paths between its own registers are timed.
    """
    nextpnr = find_placer(target)
    options = [*nextpnr_options(target.part)]
    options += ["--lpf", "pins.lpf", "--textcfg", CONFIGURATION] if pins else ["--out-of-context"]
    options += ["--timing-allow-fail"]
    # This placer is quicker than the usual one and makes shorter wires, but old releases lack it.
    options += ["--placer", "static"] * ("static" in run_tool([*nextpnr.command, "--help"]))
    options += ["--freq", f"{target.clock_mhz:g}", "--json", NETLIST, "--report", "report.json"]

    def make(folder: Path) -> None:
        pack_dsps.pack_file(netlist.folder / NETLIST, folder / NETLIST)
        if pins:
            (folder / "pins.lpf").write_text(pins, encoding="utf-8")
        nextpnr.run(*options, folder=folder, makes="report.json")
        (folder / NETLIST).unlink()

    inputs = (netlist.folder / NETLIST).read_bytes(), Path(pack_dsps.__file__).read_bytes()
    key = digest(*inputs, nextpnr.version, *options, *filter(None, [pins]))
    folder = cached("nextpnr", key, make)
    report = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    # A system's clocks come from one PLL, so the one with the least to spare limits them all.
    spare = {name: own["achieved"] / own["constraint"] for name, own in report["fmax"].items()}
    clock = min(spare, key=spare.__getitem__)
    fmax = round(spare[clock] * target.clock_mhz, 2)
    return Routed(folder / f"{nextpnr.name}.log", fmax, critical_path(report, clock))


def critical_path(report: dict[str, Any], clock: str = "") -> dict[str, Any]:
    """Return the slowest path between a clock's registers: its ends, and its time in cells and on
    wires."""
    paths = (p for p in report["critical_paths"] if p["from"] == p["to"] != "<async>")
    clocked = (p["path"] for p in paths if p["from"].endswith(clock))
    path = max(clocked, key=lambda steps: sum(step["delay"] for step in steps))
    routing = sum(step["delay"] for step in path if step["type"] == "routing")
    return {
        "from": _signal(path[0]["from"]["cell"]),
        "to": _signal(path[-1]["to"]["cell"]),
        "logic_ns": round(sum(step["delay"] for step in path) - routing, 2),
        "routing_ns": round(routing, 2),
    }


def _signal(cell: str) -> str:
    """Yosys names a cell after a signal nearby, and then the cells that lead to it."""
    return re.split(r"_(?:TRELLIS_|LUT4|CCU2C|MULT18X18D|DP16KD)", cell)[0].removeprefix("core.")
