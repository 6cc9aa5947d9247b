"""All the files of a bundle."""

from pathlib import Path

from codesign.base.numbers import ceil_div
from codesign.bundle.driver import driver_files
from codesign.bundle.manifest import MANIFEST, manifest
from codesign.bundle.self_test import self_test_files
from codesign.bundle.template import filled
from codesign.fpga.ecp5_part import nextpnr_options
from codesign.fpga.family import ECP5, XC7, Family
from codesign.fpga.target import Target, load_target
from codesign.machine.hardware import Hardware
from codesign.machine.registers import MEANINGS, Command, Register, Status
from codesign.rtl.generate import TOP, accelerator_verilog
from codesign.schedule.checked import checked_program
from codesign.schedule.loops import schedule_text
from codesign.schedule.plan import Plan
from codesign.schedule.program import Program
from codesign.synth import pack_dsps

VERILOG = f"{TOP}.v"
_ECP5_BLOCK_BYTES = 2048
_STAND_INS = {XC7: "xc7z020", ECP5: "ecp5-85f"}  # where the target names no part of a family


def bundle(plan: Plan, target: Target, design: str) -> dict[str, bytes]:
    """Contents by file name. An all-software design has only its program and its driver."""
    program = checked_program(plan)
    texts = driver_files(plan, program, design) | {"schedule.txt": schedule_text(plan)}
    if hardware := plan.hardware:
        texts |= {VERILOG: accelerator_verilog(hardware), "registers.md": register_map()}
        texts |= self_test_files(plan, program, hardware)
        texts |= _scripts(hardware, program, target, design)
    files = {name: text.encode() for name, text in sorted(texts.items())}
    return files | {
        "memory.bin": program.image.contents,
        MANIFEST: manifest(program, hardware, design),
    }


def register_map() -> str:
    lines = ["# Registers", "", "Each has 32 bits. While busy, only an abort can be written.", ""]
    lines += ["| Offset | Name | Meaning |", "|---|---|---|"]
    lines += [f"| `{r.value:#04x}` | `{r.name}` | {MEANINGS[r.name]} |" for r in Register]
    lines += ["", "| Register | Bit | Name | Meaning |", "|---|---|---|---|"]
    for register, flags in ((Register.CONTROL, Command), (Register.STATUS, Status)):
        for bit, flag in enumerate(flags):
            meaning = MEANINGS[str(flag.name)]
            lines.append(f"| `{register.name}` | {bit} | `{flag.name}` | {meaning} |")
    return "\n".join(lines) + "\n"


def _scripts(hardware: Hardware, program: Program, target: Target, design: str) -> dict[str, str]:
    def part(family: Family) -> str:
        own = target.part if target.family is family else ""
        return own or load_target(_STAND_INS[family]).part

    values = {
        "design": design,
        "atoms": hardware,
        "target": f"the {target.family.name} family",
        "cycles": f"{program.cycles:,}",
        "word_bytes": hardware.bus.bytes,
        "latency": hardware.bus.latency,
        "image_bytes": f"{program.image.size:,}",
        "image_blocks": ceil_div(program.image.size, _ECP5_BLOCK_BYTES),
        "clock_mhz": f"{target.clock_mhz:g}",
        "period_ns": f"{1000 / target.clock_mhz:.3f}",
        "xc7_part": part(XC7),
        "ecp5_part": part(ECP5),
        "ecp5_options": " ".join(nextpnr_options(part(ECP5))),
        "xc7_synthesis": XC7.synthesis,
        "ecp5_synthesis": ECP5.synthesis,
    }
    fpga = ("accelerator.lpf", "accelerator.xdc", "vivado.tcl", "top.v", "top.lpf")
    scripts = {f"fpga/{name}": filled(name, **values) for name in fpga}
    scripts["fpga/pack_dsps.py"] = Path(pack_dsps.__file__).read_text(encoding="utf-8")
    return scripts | {name: filled(name, **values) for name in ("README.md", "Makefile")}
