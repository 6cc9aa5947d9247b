"""Synthesis with Yosys, cached by content."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from codesign.base.cache import cached
from codesign.base.errors import ToolError
from codesign.base.files import digest
from codesign.hardware.fpga.family import Family
from codesign.hardware.fpga.resources import Resources
from codesign.toolflow.synth.tools import find_tool

NETLIST = "netlist.json"


@dataclass(frozen=True)
class Netlist:
    folder: Path  # in the cache
    family: Family
    tool: str
    cells: dict[str, int]

    @property
    def log(self) -> Path:
        return self.folder / "yosys.log"

    @property
    def used(self) -> Resources:
        total = Resources()
        for cell, count in self.cells.items():
            known = (size for kind, size in self.family.cells.items() if re.fullmatch(kind, cell))
            if (size := next(known, None)) is None:
                raise ToolError(f"cannot count the {cell} cells that Yosys made; see {self.log}")
            total += size * count
        return total


def synthesise(
    verilog: str,
    top: str,
    family: Family,
    *,
    keep: bool = True,
    memories: Mapping[str, str] | None = None,
) -> Netlist:
    """Return the netlist, or unless `keep` only its counts.

    `memories` has the text of each file that the Verilog reads with `$readmemh`, by its name.
    """
    memories = memories or {}
    yosys = find_tool("yosys")
    flow = f"{family.synthesis} -top {top}" + " -run :check" * (not keep)
    steps = ["read_verilog -sv design.v", flow, "delete t:$scopeinfo"]
    steps += [f"write_json {NETLIST}"] * keep + ["tee -o cells.json stat -json"]
    script = "; ".join(steps)

    def make(folder: Path) -> None:
        for name, text in {"design.v": verilog, **memories}.items():
            (folder / name).write_text(text, encoding="utf-8")
        yosys.run("-p", script, folder=folder, makes="cells.json")

    folder = cached("yosys", digest(verilog, script, yosys.version, *memories.values()), make)
    counts = json.loads((folder / "cells.json").read_text(encoding="utf-8"))
    return Netlist(folder, family, yosys.version, counts["design"]["num_cells_by_type"])
