"""The Verilog top that joins `accelerator` to the memory model."""

from functools import cache

from amaranth.lib.wiring import Out

from codesign.fpga.target import Bus
from codesign.rtl.ports import axi_lite_master, axi_master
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


@cache
def testbench(bus: Bus, words: int) -> str:
    """`words` is a power of two: the size of the RAM, which `IMAGE_FILE` fills."""
    control = {f"s_axi_{name}": member for name, member in axi_lite_master().members.items()}
    memory = axi_master(bus.address_bits, bus.bytes).members
    model = MemoryModel(bus)
    wires = {f"m_axi_{name}": member for name, member in memory.items()}
    ram = {name: member for name, member in model.signature.members.items() if name != "m_axi"}

    def joined(*groups: dict[str, object]) -> str:
        names = ["aclk", "aresetn", *(name for group in groups for name in group)]
        return ", ".join(f".{name}({name})" for name in names)

    ports = ",\n".join(
        f"  {'input' if member.flow == Out else 'output'} [{member.shape - 1}:0] {name}"
        for name, member in control.items()
    )
    declarations = "\n".join(
        f"  {'reg' if name == 'ram_read_data' else 'wire'} [{member.shape - 1}:0] {name};"
        for name, member in (wires | ram).items()
    )
    return f"""{to_verilog(model, "memory_model")}
module {TOP} (
  input aclk,
  input aresetn,
  output irq,
{ports}
);
{declarations}
  accelerator dut ({joined(control, wires)}, .irq(irq));
  memory_model model ({joined(wires, ram)});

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
