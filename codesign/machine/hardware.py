"""One accelerator: its atoms, scratchpads and bus, and all that follows from them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from codesign.base.errors import InputError, unknown
from codesign.base.numbers import ceil_div, ceil_log2, next_power_of_two
from codesign.base.table import Table
from codesign.fpga.target import Bus
from codesign.machine import isa
from codesign.machine.atom import Atom
from codesign.machine.isa import Layout, Widths

BANKS = 2
MAX_ATOMS = 6


@dataclass(frozen=True, order=True)
class Scratchpads:
    """Bytes of activations and of weights, and the channels of the bias and scale tables."""

    activations: int
    weights: int
    channels: int

    @classmethod
    def parse(cls, table: Table) -> "Scratchpads":
        return cls(
            table.power_of_two("activations", 1024, 2**24),
            table.power_of_two("weights", 512, 2**24),
            table.power_of_two("channels", 64, 2**14),
        )


@dataclass(frozen=True)
class Memory:
    """Each bank has one read port and one write port, which engines take in turn, by tokens."""

    name: str
    banks: int
    bank_bytes: int
    readers: tuple[int, ...]  # the bytes a cycle of each engine that reads it
    writers: tuple[int, ...]
    aligned: bool  # every access starts at a multiple of its own width

    @property
    def word(self) -> int:
        return next_power_of_two(max(*self.readers, *self.writers))


@dataclass(frozen=True)
class Hardware:
    atoms: tuple[Atom, ...]
    scratchpads: Scratchpads
    bus: Bus

    @classmethod
    def parse(cls, table: Table, kinds: Mapping[str, type[Atom]], bus: Bus) -> "Hardware":
        atoms = []
        for position, data in enumerate(table.items("atoms")):
            where = f"{table.where}: atoms[{position}]"
            kind = str(data.get("kind")) if isinstance(data, dict) else ""
            if kind not in kinds:
                raise InputError(f"{where}: {unknown('atom kind', kind, kinds)}")
            atoms.append(kinds[kind].parse(Table(data, where, ["kind", *kinds[kind].parameters()])))
        if not 1 <= len(atoms) <= MAX_ATOMS:
            raise InputError(f"{table.where}: there must be 1 to {MAX_ATOMS} atoms")
        sizes = table.table("scratchpad", ["activations", "weights", "channels"])
        return cls(tuple(atoms), Scratchpads.parse(sizes), bus)

    def to_json(self) -> dict[str, Any]:
        atoms = [atom.to_json() for atom in self.atoms]
        return {"atoms": atoms, "scratchpad": asdict(self.scratchpads)}

    @cached_property
    def units(self) -> dict[str, int]:
        """Each atom's engine number, by the name that mappings give it, such as `vector0`."""
        names = (
            f"{atom.KIND}{sum(earlier.KIND == atom.KIND for earlier in self.atoms[:position])}"
            for position, atom in enumerate(self.atoms)
        )
        return {name: engine for engine, name in enumerate(names, isa.FIRST_ATOM)}

    def atom(self, unit: str) -> Atom:
        return self.atoms[self.units[unit] - isa.FIRST_ATOM]

    @property
    def engines(self) -> int:
        return isa.FIRST_ATOM + len(self.atoms)

    @cached_property
    def memories(self) -> dict[str, Memory]:
        """The scratchpads that some atom reads. A load names one by its position here."""
        sizes, bus = self.scratchpads, self.bus.bytes

        def readers(name: str) -> tuple[int, ...]:
            return tuple(atom.reads[name] for atom in self.atoms if name in atom.reads)

        activations = (bus, *readers("activations")), (bus, *(atom.writes for atom in self.atoms))
        memories = [
            Memory("activations", BANKS, sizes.activations // BANKS, *activations, aligned=False),
            Memory("weights", 1, sizes.weights, readers("weights"), (bus,), aligned=False),
            Memory("biases", 1, sizes.channels * isa.BIAS_BYTES, readers("biases"), (bus,), True),
            Memory("scales", 1, sizes.channels * isa.SCALE_BYTES, readers("scales"), (bus,), True),
        ]
        return {memory.name: memory for memory in memories if memory.readers}

    @property
    def sram_bytes(self) -> int:
        return sum(memory.banks * memory.bank_bytes for memory in self.memories.values())

    @property
    def macs(self) -> int:
        return sum(atom.macs for atom in self.atoms)

    @cached_property
    def widths(self) -> Widths:
        sizes = self.scratchpads
        return Widths(
            activations=ceil_log2(sizes.activations // BANKS),
            weights=ceil_log2(sizes.weights),
            biases=ceil_log2(sizes.channels * isa.BIAS_BYTES),
            scales=ceil_log2(sizes.channels * isa.SCALE_BYTES),
            external=self.bus.address_bits,
        )

    @cached_property
    def local_bits(self) -> int:
        """The bits that address any bank of any scratchpad, or any one queue."""
        queue_bytes = isa.QUEUE_INSTRUCTIONS * max(self.bus.bytes, 128)
        return ceil_log2(max(queue_bytes, *(m.bank_bytes for m in self.memories.values())))

    @cached_property
    def layouts(self) -> list[Layout]:
        """Each engine's instruction, without its header."""
        transfer = isa.transfer_layout(self.widths, self.local_bits)
        return [transfer, transfer, *(atom.layout(self.widths) for atom in self.atoms)]

    @cached_property
    def words(self) -> list[int]:
        """The bus words in each engine's instruction."""
        header = isa.layout_bits(isa.header_layout(self.engines))
        return [ceil_div(header + isa.layout_bits(own), 8 * self.bus.bytes) for own in self.layouts]

    def queue_words(self, engine: int) -> int:
        return next_power_of_two(isa.QUEUE_INSTRUCTIONS * self.words[engine])

    def queue_number(self, engine: int) -> int:
        """What a load puts in `memory` to fill that engine's queue."""
        return len(self.memories) + engine

    @property
    def reads_in_flight(self) -> int:
        """The beats that the loader can await: enough never to pause at the bus's latency."""
        return next_power_of_two(self.bus.latency + 4)

    def __str__(self) -> str:
        return "+".join(map(str, self.atoms))


@dataclass(frozen=True)
class Library:
    """What a search may build from: at most one atom of each kind, with any of the scratchpads."""

    atoms: tuple[Atom, ...]
    scratchpads: tuple[Scratchpads, ...]

    @cached_property
    def kinds(self) -> dict[type[Atom], list[Atom]]:
        kinds = dict.fromkeys(map(type, self.atoms))
        return {kind: [atom for atom in self.atoms if type(atom) is kind] for kind in kinds}
