"""One accelerator: its atoms, scratchpads and bus, and all that follows from them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from codesign.base.errors import InputError, unknown
from codesign.base.files import digest, json_bytes
from codesign.base.numbers import ceil_div, ceil_log2, next_power_of_two
from codesign.base.table import Table
from codesign.base.version import GENERATOR
from codesign.hardware import isa
from codesign.hardware.atom import Atom, Gathered
from codesign.hardware.fpga.target import NARROWEST_BUS, Bus
from codesign.hardware.isa import Layout, Widths
from codesign.ir.fixed_point import MULTIPLIER_BITS

BANKS = 2
MAX_ATOMS = 6
MAX_WORD = 128  # no port is wider, in bytes
FEWEST_WEIGHTS, MOST_BYTES, MOST_CHANNELS = 512, 2**24, 2**14
RAM_BYTES = 4  # with a write enable each; synthesis is slow on RAMs that have many more


@dataclass(frozen=True, order=True)
class Scratchpads:
    """Bytes of the shared activations; and of each atom's weights, and channels of its tables."""

    activations: int
    weights: int
    channels: int

    @classmethod
    def parse(cls, table: Table) -> "Scratchpads":
        return cls(
            table.power_of_two("activations", 1024, MOST_BYTES),
            table.power_of_two("weights", FEWEST_WEIGHTS, MOST_BYTES),
            table.power_of_two("channels", 64, MOST_CHANNELS),
        )


class MemoryConfig(NamedTuple):
    """What a design has beside its atoms."""

    scratchpads: Scratchpads
    bus: Bus


@dataclass(frozen=True)
class Memory:
    """Each bank has one read port and one write port, which engines take in turn, by tokens."""

    role: str  # "activations", "weights", "biases" or "scales"
    banks: int
    bank_bytes: int
    readers: tuple[int, ...]  # the bytes a cycle of each engine that reads it
    writers: tuple[int, ...]
    gathered: Gathered | None = None  # then its role is an array's name

    @property
    def bytes(self) -> int:
        return self.banks * self.bank_bytes * (self.gathered.copies if self.gathered else 1)

    @property
    def aligned(self) -> bool:
        """Whether every access starts at a multiple of its own width."""
        return self.role in ("biases", "scales")

    @property
    def word(self) -> int:
        return next_power_of_two(max(*self.readers, *self.writers))

    @property
    def rows(self) -> int:
        return self.bank_bytes // self.word

    @property
    def stored_bits(self) -> list[list[range]]:
        """For each bus word in a row of a table, the runs of the row's bits that it keeps."""
        kept = (MULTIPLIER_BITS, isa.SHIFT_BITS) if self.role == "scales" else (32,)
        runs = [range(32 * i, 32 * i + kept[i % len(kept)]) for i in range(self.word // 4)]
        share = self.writers[0] // 4
        return [runs[first : first + share] for first in range(0, len(runs), share)]


def queue_words(instruction_words: int) -> int:
    return next_power_of_two(isa.QUEUE_INSTRUCTIONS * instruction_words)


def reads_in_flight(bus: Bus) -> int:
    """The beats that the loader can await: enough never to pause at the bus's latency."""
    return next_power_of_two(bus.latency + 4)


@cache
def own_memories(atom: Atom, sizes: Scratchpads, bus_bytes: int) -> tuple[Memory, ...]:
    """An atom shares only the activations, so that it can work while another does."""
    capacity = {
        "weights": int(atom.weight_memory(sizes.weights)),
        "biases": sizes.channels * isa.BIAS_BYTES,
        "scales": sizes.channels * isa.SCALE_BYTES,
    }
    reads = _reads(atom)
    tables = (
        Memory(role, 1, size, (reads[role],), (bus_bytes,))
        for role, size in capacity.items()
        if role in reads
    )
    arrays = (
        Memory(name, 1, each.entries * each.item, (each.span * each.item,), (bus_bytes,), each)
        for name, each in atom.arrays().items()
    )
    return (*tables, *arrays)


@cache
def _reads(atom: Atom) -> Mapping[str, int]:
    return atom.reads


@cache
def widths_for(atom: Atom | None, sizes: Scratchpads, bus: Bus) -> Widths:
    return Widths(
        activations=ceil_log2(sizes.activations // BANKS),
        weights=ceil_log2(int(atom.weight_memory(sizes.weights)) if atom else sizes.weights),
        biases=ceil_log2(sizes.channels * isa.BIAS_BYTES),
        scales=ceil_log2(sizes.channels * isa.SCALE_BYTES),
        external=bus.address_bits,
    )


@cache
def instruction_bits(atom: Atom, widths: Widths) -> int:
    return isa.layout_bits(atom.layout(widths))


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
                hint = "an atom of a plugin's needs --plugin"
                raise InputError(f"{where}: {unknown('atom kind', kind, kinds)}; {hint}")
            atoms.append(kinds[kind].parse(Table(data, where, ["kind", *kinds[kind].parameters()])))
            if atoms[-1].is_outline:
                raise InputError(f"{where}: it does not say what it computes")
        if not 1 <= len(atoms) <= MAX_ATOMS:
            raise InputError(f"{table.where}: there must be 1 to {MAX_ATOMS} atoms")
        sizes = table.table("scratchpad", ["activations", "weights", "channels"])
        width = table.power_of_two("bus_bytes", NARROWEST_BUS, bus.bytes)
        hardware = cls(tuple(atoms), Scratchpads.parse(sizes), replace(bus, bytes=width))
        if hardware.queue_number(hardware.engines) > 2 ** hardware.layouts[isa.LOAD]["memory"]:
            raise InputError(f"{table.where}: its atoms have more memories than a load can name")
        return hardware

    def to_json(self) -> dict[str, Any]:
        atoms = [atom.to_json() for atom in self.atoms]
        return {"atoms": atoms, "scratchpad": asdict(self.scratchpads), "bus_bytes": self.bus.bytes}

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
    def memory_config(self) -> MemoryConfig:
        return MemoryConfig(self.scratchpads, self.bus)

    @property
    def engines(self) -> int:
        return isa.FIRST_ATOM + len(self.atoms)

    @cached_property
    def memories(self) -> dict[str, Memory]:
        """By name: `activations`, or such as `vector0_biases`. A load gives a position here."""
        sizes, bus = self.scratchpads, self.bus.bytes
        ports = (item for atom in self.atoms for item in atom.reads.items())
        readers = (bus, *(width for port, width in ports if isa.memory_of(port) == "activations"))
        writers = (bus, *(atom.writes for atom in self.atoms))
        shared = Memory("activations", BANKS, sizes.activations // BANKS, readers, writers)
        return {shared.role: shared} | {
            f"{unit}_{memory.role}": memory
            for unit in self.units
            for memory in own_memories(self.atom(unit), sizes, bus)
        }

    @property
    def sram_bytes(self) -> int:
        return sum(memory.bytes for memory in self.memories.values())

    @property
    def macs(self) -> int:
        return sum(atom.macs for atom in self.atoms)

    def widths(self, atom: Atom | None = None) -> Widths:
        return widths_for(atom, self.scratchpads, self.bus)

    @cached_property
    def local_bits(self) -> int:
        """The bits that address any bank of any scratchpad, or any one queue."""
        queue_bytes = isa.QUEUE_INSTRUCTIONS * max(self.bus.bytes, 128)
        return ceil_log2(max(queue_bytes, *(m.bank_bytes for m in self.memories.values())))

    @cached_property
    def layouts(self) -> list[Layout]:
        """Each engine's instruction, without its header."""
        transfer = isa.transfer_layout(self.widths(), self.local_bits)
        return [transfer, transfer, *(atom.layout(self.widths(atom)) for atom in self.atoms)]

    @cached_property
    def words(self) -> list[int]:
        """The bus words in each engine's instruction."""
        header = isa.layout_bits(isa.header_layout(self.engines))
        transfer = isa.layout_bits(isa.transfer_layout(self.widths(), self.local_bits))
        own = (instruction_bits(atom, self.widths(atom)) for atom in self.atoms)
        return [ceil_div(header + bits, 8 * self.bus.bytes) for bits in (transfer, transfer, *own)]

    def legal(self, engine: int) -> dict[str, range]:
        """The values that the engine's fields may have, where not all mean something."""
        if engine >= isa.FIRST_ATOM:
            atom = self.atoms[engine - isa.FIRST_ATOM]
            return atom.legal(self.widths(atom))
        counts = range(1, 2 ** (self.local_bits + 1))
        places = len(self.memories) + self.engines if engine == isa.LOAD else 1
        return {"memory": range(places), "length": counts, "rows": counts}

    @property
    def identity(self) -> int:
        """What its IDENTITY register holds, so that a driver can refuse other hardware."""
        form = self.to_json(), self.bus.address_bits, GENERATOR
        return int(digest(json_bytes(form))[:8], 16)

    def queue_words(self, engine: int) -> int:
        return queue_words(self.words[engine])

    def queue_number(self, engine: int) -> int:
        """What a load puts in `memory` to fill that engine's queue."""
        return len(self.memories) + engine

    def __str__(self) -> str:
        return "+".join(map(str, self.atoms))
