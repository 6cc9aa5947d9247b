"""An ECP5 netlist, as nextpnr gets it, as one Verilog file that any simulator takes.

Yosys has models of the logic cells. Those of the multiplier and the block RAM are ours, and cover
only the modes that it maps our designs to.
"""

from codesign.base.drafts import draft_folder
from codesign.toolflow.synth.pack_dsps import pack_file
from codesign.toolflow.synth.tools import find_tool
from codesign.toolflow.synth.yosys import NETLIST, Netlist

_LOGIC_MODELS = ("common_sim.vh", "ccu2c_sim.vh")


def simulation_netlist(netlist: Netlist) -> str:
    steps = [f"read_json {NETLIST}", "opt_clean -purge", "rename -hide c:*", "splitnets"]
    steps += [f"write_file {name} +/ecp5/{name}" for name in _LOGIC_MODELS]
    script = "; ".join([*steps, "write_verilog -noattr netlist.v"])
    with draft_folder() as folder:
        pack_file(netlist.folder / NETLIST, folder / NETLIST)
        find_tool("yosys").run("-p", script, folder=folder, makes="netlist.v")
        texts = [(folder / each).read_text("utf-8") for each in ("netlist.v", *_LOGIC_MODELS)]
    return "\n".join(["`define NO_INCLUDES", *texts, _multiplier(), _block_ram()])


def _bits(name: str, count: int) -> str:
    return ", ".join(f"{name}{bit}" for bit in reversed(range(count)))


def _multiplier() -> str:
    return f"""module MULT18X18D (
  input {_bits("A", 18)}, {_bits("B", 18)}, {_bits("C", 18)},
  input SIGNEDA, SIGNEDB, SOURCEA, SOURCEB, CLK0, CE0, RST0,
  output {_bits("P", 36)}
);
  parameter REG_OUTPUT_CLK = "NONE", REG_OUTPUT_CE = "CE0", REG_OUTPUT_RST = "RST0";
  wire signed [35:0] a = $signed({{SIGNEDA & A17, {_bits("A", 18)}}});
  wire signed [35:0] b = $signed({{SIGNEDB & B17, {_bits("B", 18)}}});
  reg [35:0] held = 0;
  always @(posedge CLK0) if (RST0) held <= 0; else if (CE0) held <= a * b;
  assign {{{_bits("P", 36)}}} = REG_OUTPUT_CLK == "CLK0" ? held : a * b;
endmodule
"""


def _block_ram() -> str:
    """Port A writes and port B reads, at one width. A collision reads what no design may use."""
    ports = "".join(
        f"  input {_bits(f'DI{p}', 18)}, {_bits(f'AD{p}', 14)}, {_bits(f'CS{p}', 3)},\n"
        f"  input CE{p}, OCE{p}, CLK{p}, WE{p}, RST{p},\n"
        for p in "AB"
    )
    ignored = [f"INITVAL_{row:02X}" for row in range(64)]
    ignored += [f"{name}_{p}" for name in ("REGMODE", "CSDECODE", "WRITEMODE") for p in "AB"]
    ignored += ["RESETMODE", "ASYNC_RESET_RELEASE", "CLKAMUX", "CLKBMUX", "GSR"]
    return f"""module DP16KD (
{ports}  output {_bits("DOA", 18)}, {_bits("DOB", 18)}
);
  parameter DATA_WIDTH_A = 18, DATA_WIDTH_B = 18;
  parameter {", ".join(f"{name} = 0" for name in ignored)};
  localparam WIDTH = DATA_WIDTH_A, LOW = $clog2(WIDTH + 1) - 1;
  wire [13:0] write_at = {{{_bits("ADA", 14)}}}, read_at = {{{_bits("ADB", 14)}}};
  wire [35:0] data = {{{_bits("DIB", 18)}, {_bits("DIA", 18)}}};
  wire [35:0] bytes = {{{{9{{ADA3}}}}, {{9{{ADA2}}}}, {{9{{ADA1}}}}, {{9{{ADA0}}}}}};
  wire [35:0] mask = WIDTH < 18 ? ~36'd0 : bytes;
  wire writes = CEA && WEA, collides = writes && write_at >> LOW == read_at >> LOW;
  reg [35:0] words [0:(16384 >> LOW) - 1];
  reg [35:0] word = 0;
  integer i;
  initial begin
    if (DATA_WIDTH_B != WIDTH) $fatal(1, "DP16KD: ports of two widths are not modelled");
    for (i = 0; i < 16384 >> LOW; i = i + 1) words[i] = 36'h5A5A5A5A5;
  end
  always @(posedge CLKA) begin
    if (WEB) $fatal(1, "DP16KD: writes through port B are not modelled");
    if (writes) words[write_at >> LOW] <= data & mask | words[write_at >> LOW] & ~mask;
    if (CEB) word <= RSTB ? 0 : words[read_at >> LOW] ^ (collides ? mask : 0);
  end
  assign {{{_bits("DOB", 18)}, {_bits("DOA", 18)}}} = WIDTH == 36 ? word : {{word[17:0], 18'd0}};
endmodule
"""
