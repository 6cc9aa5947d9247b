"""A vector unit: sums, products, pooling, tables, transposition and, at a price, normalisation."""

from dataclasses import dataclass
from typing import Any

from codesign.atoms.vector.unit import VectorUnit
from codesign.hardware.isa import Widths


@dataclass(frozen=True)
class Vector(VectorUnit):
    """`unit.py` has its instruction, timing and area. This adds what is imported only on use."""

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.vector.engine import VectorEngine

        return VectorEngine(self, widths)

    def checker(self, unit: str, memories: Any) -> Any:
        from codesign.atoms.vector.check import VectorChecker

        return VectorChecker(unit, self, memories)
