"""A multiplying atom made of Verilog that you already have: the module in `mac_tile.v`.

    codesigner explore example:convnet --plugin examples/verilog_tile.py --all -o dse
    codesigner verify dse/designs/ID.json --plugin examples/verilog_tile.py
    codesigner build dse/designs/ID.json --plugin examples/verilog_tile.py -o bundle

The class tells the search what the module does, and joins its ports to the loops that are generated
around it. The files in `VERILOG` are copied into each design's `accelerator.v`, so simulation,
synthesis and the bundle all have them. Amaranth's own simulator reads no Verilog, so this atom
needs Verilator or Icarus.

Run this file to test the module against NumPy, and its declared latency against its real one.
"""

from amaranth.hdl import Cat, ClockSignal, Instance, Module, Signal, Value

from codesign import plugin

BITS = 9  # of an activation or a weight, less its zero point


@plugin.atom
class VerilogTile(plugin.ProductAtom):
    """One `mac_tile` of `rows` by `cols` multipliers, which takes a vector in every cycle."""

    KIND = "verilog_tile"

    # Names are taken from the folder of this file.
    VERILOG = ("mac_tile.v",)

    # The module wants a whole matrix in its shadow copy before the vector that first uses it.
    WEIGHTS = "preloaded"

    # Annotated numbers are its parameters, which a library file can set or sweep.
    rows: int = 4
    cols: int = 4

    # A parameter called `lanes` is the number of requantisers that follow the array.
    lanes: int = 1

    # The forms that join the default library. The module adds up a column in one cycle, so a tile
    # of many more rows would slow the clock.
    SWEEP = {"rows": (4, 8), "cols": (4, 8, 16), "lanes": (1, 4)}

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def latency(self) -> int:
        """The module has a register for the vector, one for the products and one for the sums."""
        return 3

    @property
    def sum_bits(self) -> int:
        return 2 * BITS + (self.rows - 1).bit_length()

    def resources(self) -> dict[str, float]:
        """Estimate the module alone. `codesigner calibrate --atoms` measures it with Yosys."""
        cells = self.rows * self.cols
        return {
            "luts": (cells - self.cols) * self.sum_bits,
            "ffs": cells * 2 * BITS + self.cols * self.sum_bits + self.rows * BITS,
            "dsps": cells,
        }

    def multiply(self, m: Module, inputs: plugin.TileInputs) -> list[Value]:
        """Add the module to `m`, and return the sum of each column."""
        sums = Signal(self.cols * self.sum_bits)
        m.submodules.tile = Instance(
            "mac_tile",
            p_ROWS=self.rows,
            p_COLS=self.cols,
            p_WIDTH=BITS,
            p_ROW_BITS=len(inputs.row),
            p_SUM_BITS=self.sum_bits,
            i_clk=ClockSignal(),
            i_write=inputs.load,
            i_write_row=inputs.row,
            i_write_data=Cat(inputs.w),
            i_commit=inputs.first,
            i_vector_in=Cat(inputs.x),
            o_sums=sums,
        )
        # It has no use for `inputs.valid`: the sums of other cycles are never looked at.
        return [sums.word_select(col, self.sum_bits).as_signed() for col in range(self.cols)]


if __name__ == "__main__":
    print(plugin.check_atom(VerilogTile, samples=100))
