"""AXI's rules on a whole `accelerator.v`, as Yosys reads it, by SymbiYosys's k-induction."""

import re
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from amaranth.hdl import Value
from amaranth.lib.wiring import In

from codesign.atoms.dot import Dot
from codesign.atoms.systolic import Systolic
from codesign.atoms.vector import Vector
from codesign.base.drafts import draft_folder
from codesign.base.tools import ToolFailed
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.memory import Scratchpads
from codesign.rtl.accelerator import Accelerator
from codesign.rtl.generate import TOP, generate_verilog
from codesign.toolflow.proofs.obligation import Obligation, Refuted
from codesign.toolflow.proofs.tools import run_sby

_SIZES = Scratchpads(1024, 512, 64)
_MACHINES = {
    "dot": Hardware((Dot(4),), _SIZES, Bus(4, 8, 32)),
    "systolic": Hardware((Systolic(2, 2, 1, 4), Vector(2)), _SIZES, Bus(16, 32, 40)),
}
_SCRIPT = f"""\
[options]
mode prove
depth 5

[engines]
smtbmc --unroll z3

[script]
read_verilog {TOP}.v
read_verilog -formal -sv axi_rules.sv
prep -flatten -top axi_rules
memory_nordff
# What a memory gives may be anything.
cutpoint t:$mem_v2
opt_clean

[files]
{TOP}.v
axi_rules.sv
ports.svh
"""
_BROKEN = re.compile(r"failed assertion axi_rules\.(\w+)")


def _ports(hardware: Hardware) -> str:
    accelerator = Accelerator(hardware)
    accelerator._MustUse__used = True  # only its signature is wanted
    lines, names = ["(* anyseq *) wire aresetn;"], ["aclk", "aresetn"]
    for path, member, value in accelerator.signature.flatten(accelerator):
        names.append("_".join(path))
        free = "(* anyseq *) " * (member.flow == In)
        lines.append(f"{free}wire [{len(Value.cast(value)) - 1}:0] {names[-1]};")
    instance = f"{TOP} accelerator ({', '.join(f'.{name}({name})' for name in names)});"
    return "\n".join([f"`define BUS_BYTES {hardware.bus.bytes}", *lines, instance, ""])


def _keeps_axi_rules(hardware: Hardware) -> None:
    with draft_folder() as folder:
        shutil.copy(Path(__file__).with_name("axi_rules.sv"), folder)
        texts = {f"{TOP}.v": generate_verilog(hardware), "ports.svh": _ports(hardware)}
        for file, text in (texts | {"axi.sby": _SCRIPT}).items():
            (folder / file).write_text(text, encoding="utf-8")
        try:
            run_sby("axi.sby", folder)
        except ToolFailed as failure:
            if not (broken := sorted(set(_BROKEN.findall(failure.output)))):
                raise
            failure.log.unlink()
            words = ", or that ".join(each.replace("_", " ") for each in broken)
            raise Refuted(f"SymbiYosys has a trace in which it is false that {words}") from None


def verilog_obligations() -> Iterator[Obligation]:
    for name, hardware in _MACHINES.items():
        claim = (
            f"the Verilog of {hardware} keeps AXI's handshakes and bursts; "
            "in every cycle, under any program and bus"
        )
        yield Obligation(f"verilog/axi-{name}", claim, partial(_keeps_axi_rules, hardware))
