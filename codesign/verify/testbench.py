"""The Verilog top that joins `accelerator` to the memory model."""

from collections.abc import Iterable
from functools import cache

from amaranth.lib.wiring import Out

from codesign.fpga.target import Bus
from codesign.rtl.ports import axi_lite_master
from codesign.rtl.verilog import to_verilog
from codesign.verify.memory_model import MemoryModel

TOP = "testbench"
IMAGE_FILE = "image.hex"

# Verilator is about three times faster when it need expose nothing else.
EXPOSED = f"""`verilator_config
public_flat_rw -module "{TOP}" -var "aclk"
public_flat_rw -module "{TOP}" -var "aresetn"
public_flat_rw -module "{TOP}" -var "s_axi_*"
public_flat_rw -module "{TOP}" -var "irq"
public_flat_rw -module "{TOP}" -var "ram"
"""


def memory_wires(model: MemoryModel) -> tuple[list[str], list[str], str]:
    """The names of the model's bus and of its RAM's ports, and the declarations of both."""
    ram = dict(model.signature.members)
    wires = {f"m_axi_{name}": port for name, port in ram.pop("m_axi").signature.members.items()}
    declarations = "\n".join(
        f"  {'reg' if name == 'ram_read_data' else 'wire'} [{member.shape - 1}:0] {name};"
        for name, member in (wires | ram).items()
    )
    return list(wires), list(ram), declarations


def connections(names: Iterable[str]) -> str:
    return ",".join(f"\n    .{name}({name})" for name in ("aclk", "aresetn", *names))


@cache
def testbench(bus: Bus, words: int) -> str:
    """`words` is a power of two: the size of the RAM, which `IMAGE_FILE` fills."""
    control = {f"s_axi_{name}": member for name, member in axi_lite_master().members.items()}
    model = MemoryModel(bus)
    wires, ram, declarations = memory_wires(model)
    ports = ",\n".join(
        f"  {'input' if member.flow == Out else 'output'} [{member.shape - 1}:0] {name}"
        for name, member in control.items()
    )
    return f"""{to_verilog(model, "memory_model")}
module {TOP} (
  input aclk,
  input aresetn,
  output irq,
{ports}
);
{declarations}
  accelerator dut ({connections([*control, *wires, "irq"])});
  memory_model model ({connections([*wires, *ram])});

  reg [{8 * bus.bytes - 1}:0] ram [0:{words - 1}];
  reg [{8 * bus.bytes - 1}:0] merged;
  integer lane;
  initial $readmemh("{IMAGE_FILE}", ram);
  always @(posedge aclk) begin
    if (ram_read) ram_read_data <= ram[ram_read_at & {words - 1}];
    if (|ram_write) begin
      merged = ram[ram_write_at & {words - 1}];
      for (lane = 0; lane < {bus.bytes}; lane = lane + 1)
        if (ram_write[lane]) merged[8 * lane +: 8] = ram_write_data[8 * lane +: 8];
      ram[ram_write_at & {words - 1}] <= merged;
    end
  end
`ifdef WAVES
  initial begin
    $dumpfile("dump.vcd");
    $dumpvars(0, dut);
  end
`endif
endmodule
"""


def image_text(image: bytes, word: int) -> str:
    """The image for `$readmemh`: a word a line, its last byte first."""
    padded = image + bytes(-len(image) % word)
    return "\n".join(reversed(padded[::-1].hex("\n", word).split("\n"))) + "\n"
