"""Counts of FPGA resources, and what memories and delay lines take on a 7-series part."""

from dataclasses import dataclass

from codesign.base.numbers import ceil_div

_DEEPEST_LUT_RAM = 128


@dataclass(frozen=True, slots=True)
class Resources:
    """LUTs include those used as memory and shift registers. A block RAM is 36 kbit."""

    luts: float = 0
    ffs: float = 0
    dsps: float = 0
    brams: float = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.luts + other.luts,
            self.ffs + other.ffs,
            self.dsps + other.dsps,
            self.brams + other.brams,
        )

    def __mul__(self, count: float) -> "Resources":
        return Resources(self.luts * count, self.ffs * count, self.dsps * count, self.brams * count)


def is_block_ram(depth: int) -> bool:
    return depth > _DEEPEST_LUT_RAM


def ram_resources(width: int, depth: int, lane: int | None = None) -> Resources:
    """A memory with a synchronous read port, written `lane` bits at a time or whole."""
    if is_block_ram(depth):
        # Half a block is 512 by 36 bits, or deeper and narrower; bytes use 8 bits in each 9.
        usable = 8 / 9 if lane else 1
        shapes = [(512 << power, (36 >> power) * usable) for power in range(3)]
        halves = min(ceil_div(depth, rows) * ceil_div(width, round(bits)) for rows, bits in shapes)
        return Resources(brams=halves / 2)
    # Four LUTs hold 32 by 6 bits or 64 by 3.
    lane = lane or width
    slices = ceil_div(lane, 6) if depth <= 32 else ceil_div(lane, 3) * ceil_div(depth, 64)
    return Resources(luts=4 * slices * (width // lane) + width * (depth > 64), ffs=width)


def delay_resources(width: int, cycles: int) -> Resources:
    """Three stages or more with no reset become shift-register LUTs."""
    if cycles < 3:
        return Resources(ffs=width * cycles)
    return Resources(luts=width * ceil_div(cycles, 32))
