"""A whole LiteX system through Yosys and, on an ECP5, through nextpnr to a bitstream."""

from pathlib import Path

from codesign.base.cache import cached
from codesign.base.drafts import draft_folder
from codesign.base.files import digest
from codesign.base.progress import progress
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.target import Target
from codesign.toolflow.boards.tools import (
    find_cross_compiler,
    find_litex,
    run_scripts,
    system_sources,
)
from codesign.toolflow.synth.tools import find_tool
from codesign.toolflow.synth.yosys import Netlist, synthesise

BITSTREAM = "top.bit"


def generated_system(hardware: Hardware | None, target: Target) -> Path:
    """Return a folder with the SoC's Verilog, the contents of its memories, and its constraints."""
    tools, sources = (find_litex(), find_cross_compiler()), system_sources(hardware, target)

    def make(folder: Path) -> None:
        with progress("generating the system"), draft_folder() as project:
            build = run_scripts(sources, project, "soc.py", "firmware.py monitor")
            for path in build.iterdir():
                if path.suffix in (".v", ".init", ".lpf"):
                    (folder / path.name).write_bytes(path.read_bytes())

    return cached("soc", digest(*tools, *sources.values()), make)


def system_netlist(generated: Path, target: Target) -> Netlist:
    def texts(pattern: str) -> dict[str, str]:
        return {p.name: p.read_text(encoding="utf-8") for p in sorted(generated.glob(pattern))}

    with progress(f"synthesising the system for {target.family.name} with Yosys"):
        verilog = "\n".join(texts("*.v").values())
        return synthesise(verilog, "top", target.family, memories=texts("*.init"))


def packed(configuration: Path) -> Path:
    """Return the bitstream of a configuration that nextpnr wrote."""
    ecppack, text = find_tool("ecppack"), configuration.read_bytes()

    def make(folder: Path) -> None:
        (copy := folder / configuration.name).write_bytes(text)
        ecppack.run("--compress", copy.name, BITSTREAM, folder=folder, makes=BITSTREAM)
        copy.unlink()

    return cached("bitstream", digest(text, ecppack.version), make) / BITSTREAM
