"""Moves the register after each ECP5 multiplier into its DSP block, which Yosys does not do.

A product then has one cycle to reach the block and another to leave it, and not one for both.
A bundle has a copy of this file, so it imports nothing of codesign's.

Usage: python3 pack_dsps.py NETLIST.json PACKED.json
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

_PRODUCT_BITS = 36


def pack(module: dict[str, Any]) -> int:
    """Changes a module of Yosys's JSON in place, and returns how many multipliers it packed."""
    cells = module["cells"]
    readers: defaultdict[Any, list[str | None]] = defaultdict(list)
    for port in module["ports"].values():
        for bit in port["bits"]:
            readers[bit].append(None)
    for name, cell in cells.items():
        for port, bits in cell["connections"].items():
            for bit in bits if cell["port_directions"][port] != "output" else ():
                readers[bit].append(name)

    packed = 0
    for cell in [cell for cell in cells.values() if cell["type"] == "MULT18X18D"]:
        pins = cell["connections"]
        outputs = (f"P{index}" for index in range(_PRODUCT_BITS))
        used = {pin: readers[pins[pin][0]] for pin in outputs if pins.get(pin)}
        after = {pin: cells.get(names[0]) for pin, names in used.items() if names}
        if any(len(names) > 1 for names in used.values()):
            continue
        clocks = {_plain_clock(register, pins[pin]) for pin, register in after.items()}
        if len(clocks) != 1 or None in clocks:
            continue
        for pin in after:
            pins[pin] = cells.pop(used[pin][0])["connections"]["Q"]
        control = {"CLK0": list(clocks), "CE0": ["1"], "RST0": ["0"]}
        pins |= control
        cell["port_directions"] |= dict.fromkeys(control, "input")
        cell["parameters"] |= {f"REG_OUTPUT_{pin[:-1]}": pin for pin in control}
        packed += 1
    return packed


def _plain_clock(cell: dict[str, Any] | None, data: list[Any]) -> Any:
    """The clock of a flip-flop that takes `data` on every rising edge; otherwise None."""
    if not cell or cell["type"] != "TRELLIS_FF":
        return None
    pins, modes = cell["connections"], cell["parameters"]
    always = modes["CEMUX"].strip() == "1" and pins["LSR"] == ["0"] and modes["LSRMUX"] == "LSR"
    plain = always and modes["CLKMUX"] == "CLK" and modes["REGSET"] == "RESET"
    return pins["CLK"][0] if plain and pins["DI"] == data else None


def pack_file(source: Path, destination: Path) -> int:
    design = json.loads(source.read_text(encoding="utf-8"))
    tops = (module for module in design["modules"].values() if "top" in module["attributes"])
    packed = sum(map(pack, tops))
    destination.write_text(json.dumps(design), encoding="utf-8")
    return packed


if __name__ == "__main__":
    print(f"Packed {pack_file(*map(Path, sys.argv[1:]))} multipliers with their registers")
