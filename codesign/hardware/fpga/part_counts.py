"""What a block is made of, whatever the FPGA."""

from dataclasses import dataclass
from typing import TypeAlias

from codesign.hardware.fpga.resources import Resources

_DEEPEST_LUT_RAM = 64


def is_block_ram(depth: int) -> bool:
    return depth > _DEEPEST_LUT_RAM


@dataclass(frozen=True)
class Ram:
    """One write port, `lane` bits at a time or whole, and one synchronous read port."""

    width: int
    depth: int
    lane: int | None = None
    transparent: bool = False


@dataclass(frozen=True)
class Delay:
    """One bit, held for so many cycles with no reset or enable."""

    cycles: int


@dataclass(frozen=True)
class Product:
    """A `*` of signed factors, the wider first."""

    wider: int
    narrower: int


class Guessed(str):
    """A named part that costs as its author says, until calibration has learned better."""

    cost: Resources

    @classmethod
    def at(cls, name: str, luts: float, ffs: float) -> "Guessed":
        part = cls(name)
        part.cost = Resources(luts, ffs)
        return part


# A name stands for logic whose cost is learned from synthesis.
Part: TypeAlias = Ram | Delay | Product | str


class PartCounts:
    """So many of each part. Part counts add and scale, and never change."""

    def __init__(self, **named: float) -> None:
        self.counts: dict[Part, float] = {name: count for name, count in named.items() if count}

    @classmethod
    def of(cls, part: Part, count: float = 1) -> "PartCounts":
        part_counts = cls()
        part_counts.counts = {part: count} if count else {}
        return part_counts

    def __add__(self, other: "PartCounts") -> "PartCounts":
        total, own = PartCounts(), self.counts
        total.counts = own | {part: own.get(part, 0) + n for part, n in other.counts.items()}
        return total

    def __mul__(self, times: float) -> "PartCounts":
        scaled = PartCounts()
        scaled.counts = {part: count * times for part, count in self.counts.items() if times}
        return scaled


def registers(bits: float, cycles: int = 1) -> PartCounts:
    return PartCounts.of(Delay(cycles), bits)
