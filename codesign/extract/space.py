"""Every hardware set that a library allows, as columns of numbers."""

import math
from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.fpga.resources import RESOURCES, Resources
from codesign.fpga.target import Target
from codesign.machine.area import hardware_resources, least_shared_resources, own_resources
from codesign.machine.atom import Atom
from codesign.machine.hardware import MAX_ATOMS, Hardware, Shell, own_memories
from codesign.machine.library import Library

MAX_SETS = 1_000_000


def count_sets(library: Library) -> int:
    if library.fixed:
        return 1
    return (math.prod(len(slot) + 1 for slot in library.slots) - 1) * len(library.shells)


class Space:
    """A set has at most one atom of each slot, at least one in all, and one shell.

    `picks[i]` gives each set's atom of slot `i`, where one past the last means none.
    """

    def __init__(self, library: Library, target: Target) -> None:
        self.library, self.target, self.slots = library, target, library.slots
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
        shape = (*(len(atoms) + 1 for atoms in self.slots), len(library.shells))
        *self.picks, self.shells = np.unravel_index(np.arange(self.size), shape)
        self.columns: Callable[[int], dict[str, float]] = cache(self._columns)

    def atoms(self, index: int) -> dict[int, Atom]:
        """A set's atoms, by slot."""
        picked = enumerate(zip(self.slots, self.picks, strict=True))
        return {
            slot: atoms[picks[index]]
            for slot, (atoms, picks) in picked
            if picks[index] < len(atoms)
        }

    def hardware(self, index: int) -> Hardware:
        return Hardware(tuple(self.atoms(index).values()), *self.library.shells[self.shells[index]])

    def _columns(self, index: int) -> dict[str, float]:
        return hardware_columns(self.hardware(index), self.target)

    def floors(self) -> dict[str, Array]:
        """Lower bounds on each set's hardware columns: its atoms, and the least shell."""
        target, model, shells = self.target, self.target.model, self.library.shells

        def row(used: Resources, macs: int, sram_bytes: int) -> list[float]:
            # Rounding may take up to 1 off a sum that it does not take off its parts.
            return [
                target.area(used) - 1,
                used.luts - 1,
                used.ffs - 1,
                used.dsps,
                used.brams,
                macs,
                sram_bytes,
            ]

        def least(shell: Shell) -> Array:
            shared, sram_bytes = least_shared_resources(shell, model), shell.scratchpads.activations
            return np.asarray(np.min([row(used, 0, sram_bytes) for used in shared], axis=0))

        total = np.array(list(map(least, shells)))[self.shells]
        for atoms, picks in zip(self.slots, self.picks, strict=True):
            table = np.zeros((len(atoms) + 1, len(shells), total.shape[1]))
            for (i, atom), (j, shell) in product(enumerate(atoms), enumerate(shells)):
                memories = own_memories(atom, shell.scratchpads, shell.bus.bytes)
                sram_bytes = sum(memory.bank_bytes for memory in memories)
                table[i, j] = row(own_resources(atom, shell, model), atom.macs, sram_bytes)
            total += table[picks, self.shells]
        return dict(zip(("area", *RESOURCES, "macs", "sram_bytes"), total.T, strict=True))

    def alone(self) -> list[Array]:
        """For each atom, the sets that have it and no other."""
        absent = [picks == len(atoms) for atoms, picks in zip(self.slots, self.picks, strict=True)]
        single = np.flatnonzero(np.sum(absent, axis=0) == len(self.slots) - 1)
        return [
            single[picks[single] == row]
            for atoms, picks in zip(self.slots, self.picks, strict=True)
            for row in range(len(atoms))
        ]


def hardware_columns(hardware: Hardware | None, target: Target) -> dict[str, float]:
    """The columns of the front that do not depend on the mapping."""
    used = hardware_resources(hardware, target.model) if hardware else Resources()
    return {
        "area": max(1, target.area(used)) if hardware else 0,
        **used.rounded(),
        "macs": hardware.macs if hardware else 0,
        "sram_bytes": hardware.sram_bytes if hardware else 0,
    }
