"""What a search may build from."""

from dataclasses import dataclass
from functools import cached_property

from codesign.hardware.atom import Atom, TiledAtom
from codesign.hardware.memory import MemoryConfig


@dataclass(frozen=True)
class Library:
    """A design has at most one atom of each family, with any of the memory configurations.

    A `fixed` library is one accelerator, which has all of the atoms. One that has `seeds` was
    derived from a workload. Its atoms are first compared on just those memory configurations, and
    it leaves the search to choose how their multipliers are built.
    """

    atoms: tuple[Atom, ...]
    memory_configs: tuple[MemoryConfig, ...]
    fixed: bool = False
    seeds: tuple[int, ...] = ()  # positions among the memory configurations

    @property
    def is_derived(self) -> bool:
        return bool(self.seeds)

    @property
    def kinds(self) -> list[type[Atom]]:
        return list(dict.fromkeys(map(type, self.atoms)))

    @property
    def tiled_atoms(self) -> list[TiledAtom]:
        return [atom for atom in self.atoms if isinstance(atom, TiledAtom)]

    @cached_property
    def slots(self) -> list[list[Atom]]:
        """The atoms that compete for each place in a design."""
        if self.fixed:
            return [[atom] for atom in self.atoms]
        families = dict.fromkeys(atom.FAMILY for atom in self.atoms)
        return [[atom for atom in self.atoms if family == atom.FAMILY] for family in families]
