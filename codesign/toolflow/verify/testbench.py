"""The Verilog top that joins `accelerator` to the memory model."""

from collections.abc import Iterable
from functools import cache

from amaranth.lib.wiring import Out

from codesign.hardware.fpga.bus import Bus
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


def wiring(model: MemoryModel) -> dict[str, str]:
    """Return the pieces of Verilog, by name, that join an accelerator to the model and its RAM."""
    control = {f"s_axi_{name}": member for name, member in axi_lite_master().members.items()}
    ram = dict(model.signature.members)
    bus = {f"m_axi_{name}": port for name, port in ram.pop("m_axi").signature.members.items()}
    return {
        "control_ports": "\n".join(
            f"  {'input' if member.flow == Out else 'output'} [{member.shape - 1}:0] {name},"
            for name, member in control.items()
        ),
        "wires": "\n".join(
            f"  {'reg' if name == 'ram_read_data' else 'wire'} [{member.shape - 1}:0] {name};"
            for name, member in (bus | ram).items()
        ),
        "accelerator_ports": _connections([*control, *bus, "irq"]),
        "model_ports": _connections([*bus, *ram]),
        "memory_model": to_verilog(model, "memory_model"),
    }


def _connections(names: Iterable[str]) -> str:
    return ",".join(f"\n    .{name}({name})" for name in ("aclk", "aresetn", *names))


@cache
def testbench(bus: Bus, words: int) -> str:
    """Return the top, with a RAM of `words` words, a power of two, which `IMAGE_FILE` fills."""
    pieces = wiring(MemoryModel(bus))
    return f"""{pieces["memory_model"]}
module {TOP} (
  input aclk,
  input aresetn,
{pieces["control_ports"]}
  output irq
);
{pieces["wires"]}
  reg [{8 * bus.bytes - 1}:0] ram [0:{words - 1}];
  accelerator dut ({pieces["accelerator_ports"]});
  memory_model model ({pieces["model_ports"]});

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
    """Return the image for `$readmemh`: a word a line, its last byte first."""
    padded = image + bytes(-len(image) % word)
    return "\n".join(reversed(padded[::-1].hex("\n", word).split("\n"))) + "\n"
