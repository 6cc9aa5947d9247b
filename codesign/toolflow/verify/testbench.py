"""The Verilog top that joins `accelerator` to the memory model."""

from collections.abc import Iterable
from functools import cache

from amaranth.lib.wiring import Out

from codesign.hardware.fpga.target import Bus
from codesign.rtl.ports import axi_lite_master
from codesign.rtl.verilog import to_verilog
from codesign.toolflow.verify.memory_model import MemoryModel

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


_CHANNELS = ("ar", "aw", "w", "r", "b")
# The memory's first byte says in how many cycles of 256 each channel stalls.
_STALLS = """  reg [39:0] dice = 40'h9e3779b97f;
  reg r_shown = 0, b_shown = 0;
  wire [7:0] stalls = ram[0][7:0];
  wire ar_open = dice[7:0] >= stalls, aw_open = dice[15:8] >= stalls;
  wire w_open = dice[23:16] >= stalls;
  wire r_open = r_shown | dice[31:24] >= stalls, b_open = b_shown | dice[39:32] >= stalls;
  always @(posedge aclk) if (|stalls) begin
    dice <= {dice[38:0], dice[39] ^ dice[37] ^ dice[20] ^ dice[18]};
    r_shown <= m_axi_rvalid & r_open & ~m_axi_rready;
    b_shown <= m_axi_bvalid & b_open & ~m_axi_bready;
  end"""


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
    dut, memory = connections([*control, *wires, "irq"]), connections([*wires, *ram])
    for channel in _CHANNELS:
        valid, ready = (f"(m_axi_{channel}{end}" for end in ("valid", "ready"))
        for_dut, for_memory = (valid, ready) if channel in ("r", "b") else (ready, valid)
        dut = dut.replace(f"{for_dut})", f"{for_dut} & {channel}_open)")
        memory = memory.replace(f"{for_memory})", f"{for_memory} & {channel}_open)")
    return f"""{to_verilog(model, "memory_model")}
module {TOP} (
  input aclk,
  input aresetn,
  output irq,
{ports}
);
{declarations}
  reg [{8 * bus.bytes - 1}:0] ram [0:{words - 1}];
{_STALLS}
  accelerator dut ({dut});
  memory_model model ({memory});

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
