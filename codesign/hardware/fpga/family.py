"""FPGA families: how Yosys maps to each, how its cells count, and what memories take."""

from collections.abc import Mapping
from dataclasses import dataclass

from codesign.base.numbers import ceil_div
from codesign.hardware.fpga.part_counts import Ram, is_block_ram
from codesign.hardware.fpga.resources import Resources

# The shapes of an 18 kbit block, as rows by bits. A write enable covers nine bits, or the port.
_BLOCK_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4), (8192, 2), (16384, 1))
_BLOCK_BYTE = 9
_SHORTEST_SHIFT_REGISTER = 3
_BARELY_SPLIT = 19  # bits, of which an 18-bit block takes 17


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    synthesis: str  # the Yosys command
    cells: Mapping[str, Resources]  # what each takes, by a pattern of its type
    dsp_bits: int  # the wider factor of a DSP block; the other has 18
    block_share: float  # of one of its block RAMs that 18 kbit are
    lut_ram_shapes: tuple[tuple[int, int], ...]  # rows by bits, the shallowest first
    lut_ram_luts: int  # in any of those
    shift_register: int = 0  # the stages that one LUT holds

    def dsps(self, wider: int, narrower: int) -> int:
        """Return a product's DSP blocks.

        Each piece of a split factor gives up a bit to its sign. A last piece of just one bit and
        its sign is made of LUTs.
        """
        wider -= wider == _BARELY_SPLIT
        return int(ceil_div(wider - 1, self.dsp_bits - 1) * ceil_div(narrower - 1, 17))

    def delay(self, cycles: int) -> Resources:
        if self.shift_register and cycles >= _SHORTEST_SHIFT_REGISTER:
            return Resources(luts=ceil_div(cycles, self.shift_register))
        return Resources(ffs=cycles)

    def ram(self, ram: Ram) -> tuple[Resources, int]:
        """Return a RAM's cells, and the two-way multiplexers that choose among them on a read."""
        lane = ram.lane or ram.width
        lanes = ram.width // lane
        if not is_block_ram(ram.depth):
            shapes = self.lut_ram_shapes
            rows, bits = next((shape for shape in shapes if shape[0] >= ram.depth), shapes[-1])
            layers = ceil_div(ram.depth, rows)
            luts = self.lut_ram_luts * layers * lanes * ceil_div(lane, bits)
            return Resources(luts, ffs=ram.width * (not ram.transparent)), ram.width * (layers - 1)

        def blocks_and_layers(rows: int, bits: int) -> tuple[int, int]:
            layers, byte = ceil_div(ram.depth, rows), min(bits, _BLOCK_BYTE)
            return ceil_div(layers * lanes * ceil_div(lane, byte), bits // byte), layers

        blocks, layers = min(blocks_and_layers(*shape) for shape in _BLOCK_SHAPES)
        bypass = ram.width * ram.transparent
        return Resources(ffs=bypass, brams=blocks * self.block_share), ram.width * (
            layers - 1
        ) + bypass


XC7 = Family(
    name="xc7",
    synthesis="synth_xilinx -family xc7 -flatten -noiopad -noclkbuf",
    cells={
        r"LUT\d|INV|SRL16E|SRLC16E|SRLC32E|RAM(32|64)X1S": Resources(luts=1),
        r"RAM(32|64)X1D|RAM128X1S": Resources(luts=2),
        r"RAM32M|RAM64M|RAM128X1D|RAM256X1S": Resources(luts=4),
        r"FD[RSCP]E": Resources(ffs=1),
        r"DSP48E1": Resources(dsps=1),
        r"RAMB18E1": Resources(brams=0.5),
        r"RAMB36E1": Resources(brams=1),
        r"CARRY4|MUXF[78]": Resources(),  # they sit beside LUTs, and take none
        r"BUFG|[IO]BUF\w*|IOBUF\w*|[IO]SERDESE2|IDELAY\w+|PLLE2_ADV": Resources(),
    },
    dsp_bits=25,
    block_share=0.5,
    lut_ram_shapes=((32, 6), (64, 3)),
    lut_ram_luts=4,
    shift_register=32,
)

ECP5 = Family(
    name="ecp5",
    # Wide LUTs take half as many cells again, and make the routing harder.
    synthesis="synth_ecp5 -nowidelut",
    cells={
        r"LUT4": Resources(luts=1),
        r"CCU2C": Resources(luts=2),
        r"TRELLIS_DPR16X4": Resources(luts=6),  # four hold the bits, and two the write port
        r"TRELLIS_FF": Resources(ffs=1),
        r"MULT18X18D": Resources(dsps=1),
        r"DP16KD|PDPW16KD": Resources(brams=1),
        r"PFUMX|L6MUX21": Resources(),
        r"EHXPLLL|ODDRX1F|TRELLIS_IO": Resources(),  # clocks and pins
    },
    dsp_bits=18,
    block_share=1,
    lut_ram_shapes=((16, 4),),
    lut_ram_luts=6,
)

FAMILIES = {family.name: family for family in (XC7, ECP5)}
