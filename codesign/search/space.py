"""Every hardware set that a library allows, as columns of numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.hardware.accelerator import MAX_ATOMS, Hardware
from codesign.hardware.area import (
    hardware_resources,
)
from codesign.hardware.atom import Atom
from codesign.hardware.fpga.resources import Resources
from codesign.hardware.fpga.target import Target
from codesign.hardware.library import Library
from codesign.search.builds import Builder
from codesign.search.floors import floors_of
from codesign.search.tilings import BlockSizes, block_sizes

MAX_SETS = 2**40


def count_sets(library: Library) -> int:
    if library.fixed:
        return 1
    return (math.prod(len(slot) + 1 for slot in library.slots) - 1) * len(library.memory_configs)


class Space:
    """A set has at least one atom, at most one of each slot, and one memory configuration."""

    def __init__(self, library: Library, target: Target, builder: Builder | None = None) -> None:
        """With a `builder`, each set has the multipliers that it chooses."""
        self.library, self.target, self.slots = library, target, library.slots
        self._builder = builder
        self.size = count_sets(library)
        if self.size > MAX_SETS:
            raise InputError(
                f"the atom library makes {self.size:,} hardware sets; the limit is {MAX_SETS:,}"
            )
        if len(self.slots) > MAX_ATOMS:
            raise InputError(
                f"the library has {len(self.slots)} families of atoms, but a design holds at most "
                f"{MAX_ATOMS}; choose among them with --atoms"
            )
        self.shape = (*(len(atoms) + 1 for atoms in self.slots), len(library.memory_configs))
        self.block_sizes: dict[Atom, BlockSizes] = dict(block_sizes(library).items())
        self._columns: dict[int, dict[str, float]] = {}

    def picks(self, sets: Any) -> tuple[Array, ...]:
        """Return each set's atom of each slot, and then its memory configuration.

        One past the last atom of a slot means none.
        """
        return np.unravel_index(sets, self.shape)

    def atoms(self, index: int) -> dict[int, Atom]:
        """Return a set's atoms, by slot."""
        picked = enumerate(zip(self.slots, self.picks(index), strict=False))
        return {slot: atoms[row] for slot, (atoms, row) in picked if row < len(atoms)}

    def hardware(self, index: int) -> Hardware:
        memory_config = self.library.memory_configs[index % self.shape[-1]]
        hardware = Hardware(tuple(self.atoms(index).values()), *memory_config)
        return self._builder.built(hardware) if self._builder else hardware

    def with_memories(self, sets: Array, configs: Sequence[int]) -> Array:
        """Return the atoms of each of those sets with each of those memory configurations."""
        firsts = np.unique(sets - sets % self.shape[-1])
        return np.ravel(np.add.outer(firsts, configs))

    def columns(self, index: int) -> dict[str, float]:
        if index not in self._columns:
            self._columns[index] = hardware_columns(self.hardware(index), self.target)
        return self._columns[index]

    def floors(self, sets: Array) -> dict[str, Array]:
        """Return close lower bounds on the sets' hardware columns, which are quick to work out."""
        return floors_of(self.library, self.picks(sets), self.target, self._builder)

    def is_alone(self, sets: Array) -> Array:
        """Return which of the sets have just one atom."""
        pairs = zip(self.slots, self.picks(sets), strict=False)
        return np.asarray(sum(rows < len(atoms) for atoms, rows in pairs) == 1)

    def neighbours(self, index: int) -> Array:
        """Return the sets with one atom added, dropped or swapped, or with other memories."""
        strides = np.cumprod([1, *self.shape[:0:-1]])[::-1]
        moves = zip(self.picks(index), self.shape, strides, strict=True)
        found = np.concatenate([index + (np.arange(size) - at) * step for at, size, step in moves])
        return np.asarray(found[found < self.size])


def hardware_columns(hardware: Hardware | None, target: Target) -> dict[str, float]:
    """Return the columns of the front that do not depend on the mapping."""
    used = hardware_resources(hardware, target.model) if hardware else Resources()
    return {
        "area": max(1, target.area(used)) if hardware else 0,
        **used.rounded(),
        "macs": hardware.macs if hardware else 0,
        "sram_bytes": hardware.sram_bytes if hardware else 0,
    }
