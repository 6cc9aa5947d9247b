"""Every hardware set that a library allows, as columns of numbers."""

import math
from functools import cache

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.fpga.target import Target
from codesign.machine.area import hardware_resources
from codesign.machine.hardware import Hardware, Library

MAX_SETS = 500_000


class Space:
    """A set has at most one atom of each kind, at least one in all, and one choice of scratchpads.

    `picks[i]` gives each set's atom of kind `i`, where one past the last means none.
    """

    def __init__(self, library: Library, target: Target) -> None:
        self.library, self.target = library, target
        self.kinds = list(library.kinds.values())
        shape = (*(len(atoms) + 1 for atoms in self.kinds), len(library.scratchpads))
        if (count := math.prod(shape) - shape[-1]) > MAX_SETS:
            raise InputError(
                f"the atom library makes {count:,} hardware sets, over the limit of {MAX_SETS:,}"
            )
        self.size = count
        *self.picks, self.scratchpads = np.unravel_index(np.arange(count), shape)
        self.columns = cache(self._columns)

    def hardware(self, index: int) -> Hardware:
        picked = zip(self.kinds, self.picks, strict=True)
        atoms = tuple(atom for kind, picks in picked for atom in kind[picks[index] :][:1])
        return Hardware(atoms, self.library.scratchpads[self.scratchpads[index]], self.target.bus)

    def _columns(self, index: int) -> dict[str, float]:
        return hardware_columns(self.hardware(index), self.target)

    def floors(self) -> dict[str, Array]:
        """Lower bounds on each set's hardware columns: what its atoms take, without the shell."""
        all_widths = [Hardware((), s, self.target.bus).widths for s in self.library.scratchpads]
        names = ("area", "luts", "ffs", "dsps", "brams", "macs")
        total = np.zeros((self.size, len(names)))
        for atoms, picks in zip(self.kinds, self.picks, strict=True):
            table = np.zeros((len(atoms) + 1, len(all_widths), len(names)))
            for row, atom in enumerate(atoms):
                for column, widths in enumerate(all_widths):
                    own = atom.resources(widths)
                    area = self.target.area(own)
                    table[row, column] = area, own.luts, own.ffs, own.dsps, own.brams, atom.macs
            total += table[picks, self.scratchpads]
        sram = np.array([sizes.activations for sizes in self.library.scratchpads])
        return dict(zip(names, total.T, strict=True)) | {"sram_bytes": sram[self.scratchpads]}

    def alone(self) -> list[Array]:
        """For each atom, the sets that have it and no other."""
        absent = [picks == len(atoms) for atoms, picks in zip(self.kinds, self.picks, strict=True)]
        single = np.sum(absent, axis=0) == len(self.kinds) - 1
        return [
            np.flatnonzero(single & (picks == row))
            for atoms, picks in zip(self.kinds, self.picks, strict=True)
            for row in range(len(atoms))
        ]


def hardware_columns(hardware: Hardware | None, target: Target) -> dict[str, float]:
    """The columns of the front that do not depend on the mapping."""
    if hardware is None:
        return dict.fromkeys(("area", "luts", "ffs", "dsps", "macs", "sram_bytes"), 0) | {
            "brams": 0.0
        }
    used = hardware_resources(hardware)
    return {
        "area": max(1, target.area(used)),
        "luts": round(used.luts),
        "ffs": round(used.ffs),
        "dsps": round(used.dsps),
        "brams": float(used.brams),
        "macs": hardware.macs,
        "sram_bytes": hardware.sram_bytes,
    }
