"""All the files of a bundle, and how they are written into a folder that may hold others."""

import shlex
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from codesign.atoms.dataflow import pipeline_in
from codesign.base.files import check_own_folder, write_files
from codesign.base.tools import BUNDLED_TOOLS
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.ecp5_part import nextpnr_options
from codesign.hardware.fpga.family import ECP5, XC7, Family
from codesign.hardware.fpga.part_counts import Ram
from codesign.hardware.fpga.target import Target, load_target
from codesign.hardware.registers import MEANINGS, Command, Register, Status
from codesign.rtl.generate import TOP, accelerator_verilog
from codesign.rtl.summary import hierarchy
from codesign.schedule.loops import schedule_text
from codesign.schedule.plan import Plan
from codesign.schedule.program import Program
from codesign.search.space import hardware_columns
from codesign.toolflow.bundle.driver import driver_files
from codesign.toolflow.bundle.manifest import MANIFEST, manifest
from codesign.toolflow.bundle.self_test import self_test_files
from codesign.toolflow.bundle.template import filled
from codesign.toolflow.synth import pack_dsps

VERILOG = f"{TOP}.v"
_BOARD_ROW = "| `board/` | **The whole system for this design's board; start with its README** |\n"
_CORE_ROW = (
    "| `pipeline.v` | The layer pipeline alone, for your own datapath: the module `pipeline`, with "
    "AXI4-Stream ports. Its first lines describe the beats |\n"
)
_STAND_INS = {XC7: "xc7z020", ECP5: "ecp5-85f"}  # where the target names no part of a family


def bundle(plan: Plan, program: Program, target: Target, design: str) -> dict[str, bytes]:
    """Return the contents by file name. An all-software design has only a program and a driver."""
    texts = driver_files(plan, program, design) | {"schedule.txt": schedule_text(plan)}
    if hardware := plan.hardware:
        texts |= {VERILOG: accelerator_verilog(hardware), "registers.md": register_map()}
        if pipeline := pipeline_in(hardware):
            from codesign.atoms.dataflow.core import CORE, core_verilog

            texts[f"{CORE}.v"] = core_verilog(pipeline)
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
    def device(family: Family) -> Target:
        is_own = target.family is family and target.part
        return target if is_own else load_target(_STAND_INS[family])

    ecp5, blocks = device(ECP5), image_blocks(hardware, program.image.size)
    accelerator_misfit, top_misfit = misfit(hardware, ecp5), misfit(hardware, ecp5, blocks)
    placing = f"Places and routes on the {ecp5.part} at {target.clock_mhz:g} MHz"
    packing = f"Packs `fpga/top.v` into `build/top.bit` for the {ecp5.part}"
    values = {
        "design": design,
        "atoms": hardware,
        "target": f"the {target.family.name} family",
        "cycles": f"{program.cycles:,}",
        "word_bytes": hardware.bus.bytes,
        "latency": hardware.bus.latency,
        "board": _BOARD_ROW * bool(target.board) + _CORE_ROW * bool(pipeline_in(hardware)),
        "hierarchy": hierarchy(accelerator_verilog(hardware)),
        "image_bytes": f"{program.image.size:,}",
        "image_blocks": blocks,
        "clock_mhz": f"{target.clock_mhz:g}",
        "period_ns": f"{1000 / target.clock_mhz:.3f}",
        "xc7_part": device(XC7).part,
        "ecp5_part": ecp5.part,
        "ecp5_options": " ".join(nextpnr_options(ecp5.part)),
        "xc7_synthesis": XC7.synthesis,
        "ecp5_synthesis": ECP5.synthesis,
        "accelerator_misfit": accelerator_misfit,
        "top_misfit": top_misfit,
        "place_ecp5": f"**Refuses.** {accelerator_misfit}" if accelerator_misfit else placing,
        "bitstream": f"**Refuses.** {top_misfit}" if top_misfit else packing,
        "scripts": make_word(sysconfig.get_path("scripts")),
        "verilator_bin": make_word(str(BUNDLED_TOOLS)),
    }
    fpga = ("accelerator.lpf", "accelerator.xdc", "vivado.tcl", "top.v", "top.lpf")
    scripts = {f"fpga/{name}": filled(name, **values) for name in fpga}
    scripts |= pack_dsps_script()
    return scripts | {name: filled(name, **values) for name in ("README.md", "Makefile")}


def pack_dsps_script() -> dict[str, str]:
    return {"fpga/pack_dsps.py": Path(pack_dsps.__file__).read_text(encoding="utf-8")}


def make_word(text: str) -> str:
    """Quote text for a Makefile's variable, so that a recipe's shell sees it as one word."""
    return shlex.quote(text).replace("$", "$$").replace("#", r"\#")


# It is the first file to appear and the last to go, so it marks a build that was killed part-way.
UNFINISHED = ".codesign-unfinished"
_EXPLANATION = b"A build into this folder has not finished. Run it again.\n"


def write_bundles(bundles: Mapping[Path, Mapping[Path, bytes]]) -> list[Path]:
    """Write the files of each folder's bundle, and return their paths."""
    for folder, own in bundles.items():
        check_own_folder(folder, own, [MANIFEST, UNFINISHED], "a build")
    markers = {folder / UNFINISHED: _EXPLANATION for folder in bundles}
    files = {path: content for own in bundles.values() for path, content in own.items()}
    write_files(markers | files)
    for marker in markers:
        marker.unlink(missing_ok=True)
    return list(files)


_NAMES = {"luts": "LUTs", "ffs": "flip-flops", "dsps": "multipliers", "brams": "block RAMs"}


def image_blocks(hardware: Hardware, image_bytes: int) -> int:
    """Return the block RAMs that hold the memory image in the whole-chip top."""
    word = hardware.bus.bytes
    return int(ECP5.ram(Ram(8 * word, image_bytes // word, lane=8))[0].brams)


def misfit(hardware: Hardware, target: Target, more_blocks: int = 0) -> str:
    """Return a sentence on what an ECP5 target's part lacks, or "" if the hardware should fit.

    `more_blocks` are block RAMs that are needed beside the accelerator's own.
    """
    needed = hardware_columns(hardware, target)
    needed["brams"] += more_blocks
    short = [
        f"about {needed[resource]:,.0f} {_NAMES[resource]} of its {available:,.0f}"
        for resource, available in target.capacity.items()
        if needed[resource] > available
    ]
    what = "With its memory on chip, the design" if more_blocks else "The design"
    return f"{what} does not fit the {target.part}: it needs {' and '.join(short)}." * bool(short)
