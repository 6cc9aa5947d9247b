"""Counts of FPGA resources."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

RESOURCES = ("luts", "ffs", "dsps", "brams")


@dataclass(frozen=True, slots=True)
class Resources:
    """As a family's `cells` count them."""

    luts: float = 0
    ffs: float = 0
    dsps: float = 0
    brams: float = 0

    @property
    def row(self) -> tuple[float, float, float, float]:
        """The counts, in the order of `RESOURCES`."""
        return self.luts, self.ffs, self.dsps, self.brams

    def __add__(self, other: "Resources") -> "Resources":
        return Resources.total([self, other])

    @classmethod
    def total(cls, parts: Iterable["Resources"]) -> "Resources":
        """Return their sum, without the object that each `+` would make."""
        return cls(*map(sum, zip(*map(attrgetter(*RESOURCES), parts), strict=True)))

    def __mul__(self, count: float) -> "Resources":
        return Resources(self.luts * count, self.ffs * count, self.dsps * count, self.brams * count)

    def rounded(self) -> dict[str, float]:
        """Return the counts by name, as whole numbers. Only block RAMs come in halves."""
        whole = {name: round(getattr(self, name)) for name in ("luts", "ffs", "dsps")}
        return {**whole, "brams": float(self.brams)}
